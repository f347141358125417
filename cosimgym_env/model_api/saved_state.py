"""A copy of a model's state, which can be loaded any number of times and in any process."""

import io
import pickle
from collections import defaultdict
from collections.abc import Container
from copy import copy
from dataclasses import dataclass
from itertools import combinations
from pathlib import PurePath
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.base import Model, only_computes
from cosimgym_env.model_api.clock import Episode

_COPIED = (dict, list)


class CannotSave(CosimError):
    """A state cannot be copied, or does not fit the model that is to take it. The message says why."""


@dataclass(frozen=True)
class PickledState:
    """`has_views` tells that arrays in it share their memory. They do so again when it is loaded."""

    data: bytes
    has_views: bool = False

    def load(self, model: Model | None = None, episode: Episode | None = None) -> Any:
        """A new copy. Where the state referred to its own model or episode, the copy refers to these."""
        return _Unpickler(self.data, model, episode).load()


class ShallowState:
    """Shares all but its dicts and lists with the model, so it serves only one that `only_computes`."""

    has_views = False

    def __init__(self, state: Any) -> None:
        self._state = _shallow_copy(state)

    def load(self, model: Model | None = None, episode: Episode | None = None) -> Any:
        return _shallow_copy(self._state)


SavedState = PickledState | ShallowState


def state_before_call(model: Model, episode: Episode) -> SavedState:
    """What is needed to undo the next `reset` or `step` of this object."""
    return ShallowState(model.get_state()) if only_computes(type(model)) else save_state(model, episode)


def save_state(model: Model, episode: Episode | None) -> SavedState:
    """For any object of that model, at any later time."""
    if not model.can_save_state:
        raise CannotSave(f"{type(model).__name__} cannot save its state")
    state = model.get_state()
    return (
        ShallowState(state)
        if only_computes(type(model)) and _is_plain(state)
        else save(state, model, episode)
    )


def save(state: Any, model: Model | None = None, episode: Episode | None = None) -> PickledState:
    pickler = _Pickler(model, episode)
    saved = PickledState(pickler.dumps(state))
    if shared := _shared_memory(pickler.arrays):
        return PickledState(_Pickler(model, episode, shared).dumps(state), has_views=True)
    return saved


def _shallow_copy(state: Any) -> Any:
    """With new dicts and lists at every depth, since those who load a state may write into them."""
    if type(state) is dict:
        return {key: _shallow_copy(each) if type(each) in _COPIED else each for key, each in state.items()}
    if type(state) is list:
        return [_shallow_copy(each) if type(each) in _COPIED else each for each in state]
    return copy(state)


def _is_plain(value: Any) -> bool:
    """Whether a `_shallow_copy` shares only numbers, text, and arrays with their own memory."""
    if type(value) in _COPIED:
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    if isinstance(value, tuple):
        return all(type(each) not in _COPIED and _is_plain(each) for each in value)
    if type(value) is np.ndarray:
        return value.base is None and value.dtype != object
    return value is None or isinstance(value, (float, int, str, np.generic, PurePath))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out the model itself and its episode, and notes the arrays that it meets."""

    def __init__(self, model: Model | None, episode: Episode | None, bases: Container[int] = ()) -> None:
        self._file, self._bases = io.BytesIO(), bases
        super().__init__(self._file, protocol=4)  # with 5, a loaded array would not own its memory
        self.arrays: list[NDArray[Any]] = []
        self._names = {id(model): "model"} if model else {}
        if episode:
            parts = {"init_state": episode.init_state, "rng": vars(episode).get("rng")}
            self._names |= {id(part): name for name, part in parts.items() if part is not None}

    def dumps(self, state: Any) -> bytes:
        try:
            self.dump(state)
        except Exception as error:  # each native library refuses with an error of its own kind
            raise CannotSave(f"its state cannot be pickled ({type(error).__name__}: {error})") from error
        return self._file.getvalue()

    def persistent_id(self, part: Any) -> str | None:
        if type(part) is np.ndarray:
            self.arrays.append(part)
        return "episode" if type(part) is Episode else self._names.get(id(part))

    def reducer_override(self, part: Any) -> Any:
        """Keeps views of the `bases`. Plain pickling would make each an array of its own."""
        if type(part) is not np.ndarray or id(part.base) not in self._bases:
            return super().reducer_override(part)
        base: Any = part.base
        return _view, (base, part.shape, part.dtype, part.ctypes.data - base.ctypes.data, part.strides)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, model: Model | None, episode: Episode | None) -> None:
        super().__init__(io.BytesIO(data))
        self._model, self._episode = model, episode

    def persistent_load(self, name: str) -> Any:
        if name == "model":
            return self._model
        return self._episode if name == "episode" else getattr(self._episode, name)


def _shared_memory(arrays: list[NDArray[Any]]) -> set[int]:
    """The ids of the arrays in whose memory two of these overlap, where they can be changed."""
    by_base: dict[int, dict[int, NDArray[Any]]] = defaultdict(dict)
    for array in arrays:
        if array.flags.writeable:
            by_base[id(array if array.base is None else array.base)][id(array)] = array
    return {
        base
        for base, views in by_base.items()
        if any(np.may_share_memory(*pair) for pair in combinations(views.values(), 2))
    }


def _view(base: NDArray[Any], shape: Any, dtype: Any, offset: int, strides: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, base, offset, strides)
