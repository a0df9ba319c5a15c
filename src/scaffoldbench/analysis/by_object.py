"""Remembers a function's result for each object, where hashing the object would cost as much as the call."""

from collections.abc import Callable
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")


def by_object(function: Callable[[A], R]) -> Callable[[A], R]:
    results: dict[int, R] = {}
    alive: list[A] = []  # so that no `id` is used again

    def remembered(argument: A) -> R:
        if (key := id(argument)) not in results:
            results[key] = function(argument)
            alive.append(argument)
        return results[key]

    return remembered
