"""Collects what is wrong with a scenario, so that one error can list all of it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cosimgym_env.errors import CausalityError, CosimError, ScenarioError
from cosimgym_env.passwords import without_passwords

Place = tuple[str | int, ...]

_MOST_LISTED = 100


@dataclass
class Problems:
    file: str
    lines: dict[Place, int] = field(default_factory=dict)
    overridden: set[Place] = field(default_factory=set)
    #: Where a part of a translated scenario stands in the file.
    origins: dict[Place, Place] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    #: What was left out because it is invalid, so that the rest could still be checked.
    dropped: set[Place] = field(default_factory=set)
    _dropped_items: dict[Place, list[int]] = field(default_factory=lambda: defaultdict(list))
    _found: dict[str, int] = field(default_factory=dict)
    _has_cycle: bool = False

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, place: Place, message: str, *, cycle: bool = False) -> None:
        place = self._as_written(place)
        if not _is_within(place, self.dropped):
            self._found[self._describe(place, message)] = self._line(self._in_file(place)) or 0
            self._has_cycle |= cycle

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(self._describe(self._as_written(place), message))

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Note a `CosimError` as a problem at that place, and go on after the `with` statement."""
        try:
            yield
        except CosimError as error:
            self.add(place, str(error))

    def drop(self, place: Place, *, from_list: bool) -> None:
        place = self._as_written(place)
        self.dropped.add(place)
        if from_list:
            self._dropped_items[place[:-1]].append(int(place[-1]))

    def error(self) -> ScenarioError:
        found = sorted(self._found, key=self._found.__getitem__)
        kind = CausalityError if self._has_cycle else ScenarioError
        if len(found) == 1:
            return kind(found[0])
        rest = [f"and {len(found) - _MOST_LISTED} more"] if len(found) > _MOST_LISTED else []
        return kind("\n  ".join([f"{len(found)} problems in the scenario:", *found[:_MOST_LISTED], *rest]))

    def _as_written(self, place: Place) -> Place:
        """Undo the shift of list positions that dropping items caused."""
        written: Place = ()
        for part in place:
            for index in sorted(self._dropped_items.get(written, ())):
                if isinstance(part, int) and index <= part:
                    part += 1
            written += (part,)
        return written

    def _in_file(self, place: Place) -> Place:
        length = next((n for n in range(len(place), 0, -1) if place[:n] in self.origins), 0)
        return (*self.origins.get(place[:length], ()), *place[length:])

    def _line(self, place: Place) -> int | None:
        return next(
            (self.lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self.lines), None
        )

    def _describe(self, place: Place, message: str) -> str:
        if not _is_within(place, self.overridden):
            place = self._in_file(place)
        if _is_within(place, self.overridden):
            where = f"{self.file}, overrides"
        else:
            where = f"{self.file}, line {line}" if (line := self._line(place)) else self.file
        key = ".".join(map(str, place))
        return str(without_passwords(f"{where}: {key}: {message}" if key else f"{where}: {message}"))


def _is_within(place: Place, places: set[Place]) -> bool:
    return any(place[:length] in places for length in range(len(place) + 1))
