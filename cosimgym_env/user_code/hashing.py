"""A hash of any Python value by its content, which is the same in another process or folder."""

import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
from pydantic import BaseModel

from cosimgym_env.user_code import modules

#: What reading an object raises if it cannot be pickled, as a lock or an open file cannot.
UNREADABLE = (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError)

_first_hashes: WeakKeyDictionary[FunctionType | type, str] = WeakKeyDictionary()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_hash(value: object, folder: Path, *, with_state: bool) -> str:
    """Paths count from `folder`. The user's functions and classes count by their code, and others by name.

    `with_state` also covers what may change while episodes run, such as the global variables that a function
    reads, and raises one of `UNREADABLE` for an object that cannot be pickled. Without it, a function or
    class keeps its first hash in this process, and such an object counts by its type.
    """
    return _Hasher(str(folder).rstrip("/"), with_state).hash(value)


class _Hasher:
    """A pickle would not do: its bytes depend on which objects are shared, and on the order of sets."""

    def __init__(self, folder: str, with_state: bool, is_within_code: bool = False) -> None:
        self._folder, self._with_state, self._is_within_code = folder, with_state, is_within_code
        #: By id. Each object is held too, so that its id is not used again.
        self._seen: dict[int, tuple[object, str]] = {}

    def hash(self, value: object) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is str or isinstance(value, PurePath):
            return repr(str(value).replace(self._folder, ""))
        if value is None or type(value) in (bool, int, float, complex):
            return repr(value)
        if isinstance(value, FunctionType | type) and not (self._with_state or self._is_within_code):
            if value not in _first_hashes:
                _first_hashes[value] = _Hasher(self._folder, False, is_within_code=True).hash(value)
            return _first_hashes[value]
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, hashlib.sha256(self._content(value)).hexdigest()
        return self._seen[id(value)][1]

    def _content(self, value: object) -> bytes:
        if type(value) is bytes:
            return b"bytes" + value
        if isinstance(value, set | frozenset):
            return repr(["set", *sorted(map(self.hash, value))]).encode()
        try:
            return repr([self.hash(part) for part in self._parts(value)]).encode()
        except Exception:  # an object's own `__getstate__` may raise anything
            if self._with_state:
                raise
            return type(value).__qualname__.encode()

    def _parts(self, value: Any) -> list[object]:
        kind, pandas = type(value), sys.modules.get("pandas")
        if kind in (list, tuple):
            return ["list", *value]
        if kind is dict:
            return ["dict", *value.items()]
        if kind is np.ndarray:
            items = value.tolist() if value.dtype.hasobject else value.tobytes()
            return [str(value.dtype), value.shape, items]
        # The pickles of these hold more than their content: caches, and for PyTorch an address in memory.
        if pandas and isinstance(value, pandas.DataFrame):
            return [kind, value.index, *value.items()]
        if pandas and isinstance(value, pandas.Series | pandas.Index):
            index = value.index if isinstance(value, pandas.Series) else None
            return [kind, value.name, str(value.dtype), index, np.asarray(value.values)]
        if hasattr(kind, "__torch_function__") and hasattr(kind, "tolist"):
            return [kind, np.array(value.tolist())]
        if isinstance(value, FunctionType | CodeType | type | ModuleType):
            return self._parts_of_code(value)
        if isinstance(value, cached_property):  # it holds a lock
            return [value.func]
        if isinstance(value, BaseModel) and not self._with_state:
            return [kind, dict(value)]
        if is_dataclass(value) and not self._with_state:
            return [kind, *(getattr(value, each.name, None) for each in fields(value))]
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a compiled function, or of one under a cache
            return [reduced, getattr(value, "__wrapped__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _parts_of_code(self, value: FunctionType | CodeType | type | ModuleType) -> list[object]:
        """Without the name of a user's module, which is another in another process or folder."""
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            location = None if modules.is_installed(value.__name__) else modules.location(value)
            return [*map(file_hash, modules.files(location))] if location else [value.__name__]
        if isinstance(value, type):
            if modules.is_installed(value.__module__):
                return [value.__module__, value.__qualname__]
            return [value.__qualname__, value.__bases__, *self._attributes(value)]
        names = [] if modules.is_installed(value.__globals__.get("__name__", "")) else _names(value.__code__)
        read = {name: value.__globals__[name] for name in sorted(names) if name in value.__globals__}
        assigned = set()
        if not self._with_state:
            read = {name: each for name, each in read.items() if isinstance(each, FunctionType | type)}
            assigned = {each.argval for each in dis.get_instructions(value) if each.opname == "STORE_DEREF"}
        held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                held.append(None if name in assigned else cell.cell_contents)
        return [value.__code__, [each if self._counts(each) else None for each in held], read]

    def _counts(self, held: object) -> bool:
        """Code often collects things in a list or a dict while it runs."""
        return self._with_state or not isinstance(held, list | dict | set)

    def _attributes(self, cls: type) -> Iterator[tuple[str, object]]:
        for name, value in sorted(vars(cls).items()):
            is_pythons_own = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
            if not is_pythons_own and self._counts(value):
                yield name, value


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))
