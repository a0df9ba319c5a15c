"""The warning that every report gives on tasks that were chosen by id."""

from collections.abc import Collection, Iterable


def chosen_warning(task_ids: Collection[str], chosen: Iterable[str]) -> list[str]:
    """One sentence if any of the tasks behind a report's figures was chosen by id, and otherwise none."""
    if not (number := len(set(task_ids).intersection(chosen))):
        return []
    which = (
        "These tasks were" if number == len(task_ids) else f"{number:,} of these {len(task_ids):,} tasks were"
    )
    return [
        f"{which} chosen by id, so scores and margins here are not the whole suite's. "
        "Tasks from `tasks pick` exaggerate a gap."
    ]
