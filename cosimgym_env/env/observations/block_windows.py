"""The observations of sources that publish blocks, which are read for many steps at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.observations.windows import store
from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.federation.interfaces.links import BlockValues, LinkReader
from cosimgym_env.plan.data import Observation

_NUMBERS_AT_ONCE = 2**18


def comes_in_blocks(observation: Observation, io: FederateIO) -> bool:
    """Whether `BlockWindows` can take it."""
    (reader,) = io.inputs.by_key[observation.link].readers
    is_in_step = not io.wiring.plan.period % reader.subscription.layout.publisher.period
    return reader.can_read_block and is_in_step and len(observation.names) == 1 and not observation.history


@dataclass(frozen=True)
class _Part:
    """The columns that one reader fills: an observation's present value, or its forecast."""

    name: str
    reader: LinkReader
    first: int
    width: int


class _Table(NamedTuple):
    """Some of the columns, their values by step, and the row of each copy in those, if copies share rows."""

    columns: NDArray[np.float32]
    values: NDArray[np.float32]
    row_of_copy: NDArray[np.intp] | None


class BlockWindows:
    """Keeps a table of the coming steps for columns that stand side by side, so that a step is one copy."""

    def __init__(
        self, observations: list[tuple[Observation, int]], io: FederateIO, columns: NDArray[np.float32]
    ) -> None:
        """Each observation comes with the position of its first column."""
        self._columns, self._period = columns, io.wiring.plan.period
        self._parts: list[_Part] = []
        for each, first in observations:
            self._parts.append(_Part(each.link, io.inputs.by_key[each.link].readers[0], first, 1))
            if each.leads:
                self._parts.append(
                    _Part(each.link, io.inputs.auxiliary[each.link, 0], first + 1, len(each.leads))
                )
        self._tables: list[_Table] = []
        #: The tables hold the ticks from the first up to the second.
        self._start = self._end = 0

    def update(self, tick: int) -> None:
        if tick >= self._end:
            self._read(tick)
        step = (tick - self._start) // self._period
        for columns, values, index in self._tables:
            if index is None:
                columns[...] = values[step]
            else:
                values[step].take(index, 1, columns, "clip")

    def forget(self) -> None:
        """What was read in advance no longer holds."""
        self._end = 0

    def _read(self, tick: int) -> None:
        period = self._period
        steps = min(part.reader.steps_in_block(tick, period) for part in self._parts)
        numbers = sum(part.width * part.reader.subscription.ring.shape[-2] for part in self._parts)
        steps = max(1, min(steps, _NUMBERS_AT_ONCE // numbers))
        runs: list[list[tuple[_Part, BlockValues]]] = []
        for part in self._parts:
            block = part.reader.read_block(tick, period, steps)
            if not (runs and _can_join(*runs[-1][-1], part, block)):
                runs.append([])
            runs[-1].append((part, block))
        self._tables = [self._table(run) for run in runs]
        self._start, self._end = tick, tick + steps * period

    def _table(self, run: list[tuple[_Part, BlockValues]]) -> _Table:
        leftmost, (values, index) = run[0]
        steps, width = len(values), sum(part.width for part, _ in run)
        table = np.empty((steps, width, values.shape[-2]), np.float32)
        for part, (values, _) in run:
            first = part.first - leftmost.first
            store(part.name, table[:, first : first + part.width], values.reshape(steps, part.width, -1))
        return _Table(self._columns[leftmost.first : leftmost.first + width], table, index)


def _can_join(left: _Part, left_block: BlockValues, right: _Part, right_block: BlockValues) -> bool:
    """Whether they stand side by side, and their copies share rows in the same way."""
    (values, index), (other_values, other_index) = left_block, right_block
    if left.first + left.width != right.first or values.shape[-2] != other_values.shape[-2]:
        return False
    return index is other_index or np.array_equal(index, other_index)  # type: ignore[arg-type]
