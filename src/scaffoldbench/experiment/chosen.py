"""Which of a run's tasks were chosen by id, as those of `tasks pick` are.

A list of ids does not say where it came from, so every such list is treated as no fair sample.
"""

from collections.abc import Iterable

from scaffoldbench.task.load import split_spec
from scaffoldbench.task.select import Selection


def chosen_by_id(spec: str, select: Selection, task_ids: Iterable[str]) -> tuple[str, ...]:
    is_chosen = select.ids or split_spec(spec).parameters.keys() & {"ids", "ids_from"}
    return tuple(sorted(task_ids)) if is_chosen else ()
