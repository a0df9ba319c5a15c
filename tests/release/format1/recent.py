from scaffoldbench import Request, Situation


def recent(request: Request, situation: Situation, *, turns: int = 4) -> Request:
    opening, *rest = request.messages
    return situation.fit(request.model_copy(update={"messages": (opening, *rest[-2 * turns :])}))
