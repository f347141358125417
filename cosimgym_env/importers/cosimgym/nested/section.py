"""One mapping of a nested file. It notes which keys are asked for, so that no other goes unreported."""

import reprlib
from typing import Any

from cosimgym_env.errors import suggest
from cosimgym_env.scenario.problems import Place, Problems

_KINDS: dict[type, str] = {dict: "a mapping of keys to values", list: "a list, such as [a, b]", str: "text"}


class Section:
    """A mapping and its place in the file. What is wrong in it is added to `problems`, not raised."""

    def __init__(self, data: object, place: Place, problems: Problems) -> None:
        self.place, self.problems = place, problems
        self.data: dict[Any, Any] = data if isinstance(data, dict) else {}
        self._known: list[Any] = []
        self._parts: dict[Place, Section] = {}
        if data is not None and not isinstance(data, dict):
            self.refuse((), f"expected {_KINDS[dict]}, but got {reprlib.repr(data)}")

    def __bool__(self) -> bool:
        return bool(self.data)

    def get(self, key: Any, kind: type | None = None, *, at: Place | None = None) -> Any:
        """The value, or None if there is none of that kind. `at` is where it goes in the short form."""
        self._known.append(key)
        value = self.data.get(key)
        if at and value is not None:
            self.problems.origins[at] = (*self.place, key)
        if kind and value is not None and not isinstance(value, kind):
            self.refuse((key,), f"expected {_KINDS[kind]}, but got {reprlib.repr(value)}")
            return None
        return value

    def count(self, key: str) -> int | None:
        value = self.get(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is None or (type(value) is int and value >= 1):
            return value
        self.refuse((key,), f"expected a whole number from 1 up, but got {reprlib.repr(value)}")
        return None

    def pick(self, *keys: str) -> dict[str, Any]:
        return given({key: self.get(key) for key in keys})

    def part(self, key: Any) -> "Section":
        return self._part(self.get(key), (*self.place, key))

    def parts(self) -> dict[str, "Section"]:
        return {str(key): self.part(key) for key in self.data}

    def listed(self, key: str) -> list["Section"]:
        items = self.get(key, list) or []
        return [self._part(item, (*self.place, key, index)) for index, item in enumerate(items)]

    def drop(self, *keys: str) -> None:
        """These keys change no result."""
        self._known += keys

    def allow(self, key: str, *harmless: object, reason: str) -> None:
        """A key that changes no result as long as it is empty or has one of these values."""
        if (value := self.get(key)) and value not in harmless:
            self.refuse((key,), f"{reprlib.repr(value)} is not supported: {reason}")

    def ignore(self, key: str, reason: str) -> None:
        """A key that has no effect here, which its writer may not expect."""
        if self.get(key):
            self.problems.warn((*self.place, key), f"this key is ignored: {reason}")

    def refuse(self, below: Place, message: str) -> None:
        self.problems.add((*self.place, *below), message)

    def refuse_the_rest(self) -> None:
        for key in self.data:
            if key not in self._known:
                self.refuse(
                    (key,),
                    f"this key is unknown or not supported. {suggest(key, dict.fromkeys(self._known))}",
                )
        for part in self._parts.values():
            part.refuse_the_rest()

    def _part(self, data: object, place: Place) -> "Section":
        if place not in self._parts:
            self._parts[place] = Section(data, place, self.problems)
        return self._parts[place]


def given(mapping: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that say nothing."""
    return {key: value for key, value in mapping.items() if value not in (None, {}, [])}
