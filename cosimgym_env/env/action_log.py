"""All that the agent has done since every copy last reset, from which a snapshot can be replayed."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api.arrays import Seeds
from cosimgym_env.runners.episodes import EpisodeStarts

#: `begin` comes with the episodes of a reset command, `reseed` with seeds, and `step` with physical actions.
Event = tuple[Literal["begin", "reseed", "step"], NDArray[Any]]

_MOST_BYTES_IN_MEMORY = 2**18


@dataclass(frozen=True)
class History:
    """`commands` has each reset and reseed, with the number of bytes of `actions` that came before it."""

    commands: tuple[tuple[int, Event], ...]
    actions: bytes

    def events(self, actions_a_copy: int) -> Iterator[Event]:
        """In their order, each with a row for each copy."""
        ends = [position for position, _ in self.commands[1:]] + [len(self.actions)]
        for (start, command), end in zip(self.commands, ends, strict=True):
            yield command
            for actions in np.frombuffer(self.actions[start:end]).reshape(
                -1, len(command[1]), actions_a_copy
            ):
                yield "step", actions


class ActionLog:
    """Actions go to a temporary file once they are many, so that memory does not grow with an episode."""

    def __init__(self) -> None:
        self._open()

    def begin(self, episodes: EpisodeStarts) -> None:
        if episodes["mask"].all():
            self.set(None)
        self._commands.append((self._file.tell(), ("begin", episodes)))

    def reseed(self, seeds: Seeds) -> None:
        self._commands.append((self._file.tell(), ("reseed", seeds)))

    def add_actions(self, actions: bytes) -> None:
        self._file.write(actions)

    def get(self) -> History | None:
        """None if the log does not reach back to a reset of all copies."""
        first = self._commands[0][1] if self._commands else None
        if first is None or first[0] != "begin" or not first[1]["mask"].all():
            return None
        self._file.seek(0)
        return History(tuple(self._commands), self._file.read())

    def set(self, history: History | None) -> None:
        self.close()  # a forked process must not write to its parent's file
        self._open()
        if history:
            self._commands += history.commands
            self.add_actions(history.actions)

    def close(self) -> None:
        self._finalizer()

    def _open(self) -> None:
        self._commands: list[tuple[int, Event]] = []
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, buffering=0)  # noqa: SIM115
        self._finalizer = weakref.finalize(self, self._file.close)
