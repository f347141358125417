"""The numbers in a model's attributes that its inputs affect, so that trials can read and set them."""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from cosimgym_env.model_api.expressions import Array
from cosimgym_env.optimisation.predictor import Predictor

#: The names, keys and indices that lead from a model to a number, or in a vectorised one to an array.
Path = tuple[Any, ...]

MOST_STATES = 64
_MOST_DEPTH = 4
_LATEST = 3  # of a list that grows, only so many of the last entries can be states
_SEQUENCES = (list, tuple, deque)


@dataclass(frozen=True)
class States:
    """Values as copies by instances."""

    values: dict[Path, Array]

    @staticmethod
    def affected(
        predictor: Predictor, first: list[dict[Path, Array]], second: list[dict[Path, Array]]
    ) -> "States":
        """Those that differ between the `numbers` after two trials, with their present values.

        What does not fit is left out. It is mostly a record of the past, and otherwise later trials tell.
        """
        paths: dict[Path, None] = {}
        is_vectorised = predictor.runner.objects()[0].instance is None
        for now, one, other in zip(numbers(predictor), first, second, strict=True):
            for path, value in one.items():
                if path in other and np.shape(value) == np.shape(other[path]):
                    entries = _entries(now.get(path), value, other[path], is_vectorised)
                    paths |= dict.fromkeys((*path, *each) for each in entries)
        return States(States(dict.fromkeys(paths, np.zeros(0))).read(predictor))

    def by_attribute(self) -> list["States"]:
        names = dict.fromkeys(path[0] for path in self.values)
        return [
            States({path: each for path, each in self.values.items() if path[0] == name}) for name in names
        ]

    def read(self, predictor: Predictor) -> dict[Path, Array]:
        values = {path: np.zeros(predictor.shape) for path in self.values}
        for served in predictor.runner.objects():
            for path, array in values.items():
                value: Any = served.model
                for key in path:
                    value = _part(value, key)
                value = 0.0 if value is None else value
                if served.instance is None:
                    array[served.copies] = np.broadcast_to(value, predictor.shape)[served.copies]
                else:
                    array[served.copies, served.instance] = value
        return values

    def write(self, predictor: Predictor) -> None:
        for served in predictor.runner.objects():
            for path, array in self.values.items():
                instance = served.instance
                value = array.copy() if instance is None else array.item(served.copies[0], instance)
                _with(served.model, path, value)


def numbers(predictor: Predictor) -> list[dict[Path, Array]]:
    """For each object, copies of its numbers, and of its arrays and lists of them."""
    return [
        dict(_numbers(each.model.get_state(), (), each.instance is None))
        for each in predictor.runner.objects()
    ]


def _numbers(value: Any, path: Path, is_vectorised: bool) -> Iterator[tuple[Path, Array]]:
    is_list = isinstance(value, _SEQUENCES)
    if (
        isinstance(value, Real)
        or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
        or (is_list and not is_vectorised and all(isinstance(each, Real) for each in value))
    ):
        yield path, np.array(value, float)
    elif len(path) < _MOST_DEPTH and not isinstance(value, type | ModuleType):
        if is_list:
            parts = {index: value[index] for index in range(-min(len(value), MOST_STATES), 0)}
        else:
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key, part in parts.items():
            yield from _numbers(part, (*path, key), is_vectorised)


def _entries(now: Array | None, one: Array, other: Array, is_vectorised: bool) -> Sequence[Path]:
    """What must be added to the path of a value to reach each of its states."""
    differs = one != other
    if is_vectorised or not one.ndim:
        return [()] if differs.any() and one.ndim <= 2 else []
    if now is not None and now.shape == one.shape:
        return (
            [(index,) for index in np.flatnonzero(differs).tolist()] if differs.sum() <= MOST_STATES else []
        )
    if now is None or one.ndim > 1:
        return []
    return [(-back,) for back in range(1, min(now.size, one.size, _LATEST) + 1) if differs[-back]]


def _part(whole: Any, key: Any) -> Any:
    """None where the model has not yet made it."""
    if isinstance(whole, np.ndarray):
        return whole.flat[key]
    if isinstance(whole, _SEQUENCES):
        return whole[key] if -len(whole) <= key < len(whole) else None
    if isinstance(whole, dict):
        return whole.get(key)
    return None if whole is None else getattr(whole, key, None)


def _with(whole: Any, path: Path, value: Any) -> Any:
    """`whole` with that value at the path. Arrays and lists are copied, since outputs may share them."""
    if not path:
        return value
    key, present = path[0], _part(whole, path[0])
    if whole is None or (present is None and isinstance(whole, _SEQUENCES)):
        return whole
    part = _with(present, path[1:], value)
    if isinstance(whole, np.ndarray):
        whole = whole.astype(float)
        whole.flat[key] = part
    elif isinstance(whole, tuple):
        parts = list(whole)
        parts[key] = part
        whole = getattr(whole, "_make", tuple)(parts)
    elif isinstance(whole, list | deque | dict):
        whole = whole if isinstance(whole, dict) else copy(whole)
        whole[key] = part
    else:
        object.__setattr__(whole, key, part)
    return whole
