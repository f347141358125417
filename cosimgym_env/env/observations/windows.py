"""One observation's window in time: its history, its present value and its forecast."""

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.data import AGENT, Observation, Plan
from cosimgym_env.runners.values import LinkValue

_LARGEST = float(np.finfo(np.float32).max)


def make_window(
    plan: Plan, observation: Observation, io: FederateIO, columns: NDArray[np.float32]
) -> "Window":
    """`columns` are the observation's, each with a value for every copy."""
    is_scalar = io.inputs.by_key[observation.link].port.is_number and columns.size == observation.history + 1
    return (ScalarWindow if is_scalar else Window)(plan, observation, io, columns)


class Window:
    """Keeps the columns of any observation up to date."""

    def __init__(
        self, plan: Plan, observation: Observation, io: FederateIO, columns: NDArray[np.float32]
    ) -> None:
        input_, copies = io.inputs.by_key[observation.link], columns.shape[1]
        #: Times by copies by instances, as readers give them. `_now` is the index of the present.
        self._cells = columns.reshape(len(observation.names), -1, copies).transpose(1, 2, 0)
        self._name, self._now, self._leads = observation.link, observation.history, observation.leads
        self._reader, self._forecast = input_.readers[0], io.inputs.auxiliary.get((observation.link, 0))
        self._period = plan.federates[AGENT].period
        self._publisher_period = self._reader.subscription.layout.publisher.period
        self._is_number = input_.port.is_number

    def begin(self, tick: int, mask: Mask | None) -> None:
        cells = self._cells if mask is None else np.empty_like(self._cells)
        self._fill(cells, tick)
        if self._now:
            cells[: self._now] = cells[self._now]
        if mask is not None:
            np.copyto(self._cells, cells, where=mask[:, None])

    def update(self, tick: int) -> None:
        if self._now:
            self._cells[: self._now] = self._cells[1 : self._now + 1]
        self._fill(self._cells, tick)

    def _fill(self, cells: NDArray[np.float32], tick: int) -> None:
        present = self._reader.read(tick)
        if not self._is_number:  # an array of vectors
            present = np.array(np.asarray(present).tolist()).reshape(cells.shape[1], -1)
        store(self._name, cells[self._now], present)
        if self._forecast is None:
            return
        forecast = self._forecast.read(tick)
        if self._period % self._publisher_period:
            # The forecast holds the publisher's next steps. Pick the one that each later observation shows.
            ticks = tick - self._forecast.link.lag + np.array([0, *self._leads]) * self._period
            steps = ticks // self._publisher_period
            forecast = np.concatenate([cells[self._now, None], forecast])[steps[1:] - steps[0]]
        store(self._name, cells[self._now + 1 :], forecast)


class ScalarWindow(Window):
    """For one number without a forecast, which a memoryview stores without NumPy's overhead."""

    def __init__(
        self, plan: Plan, observation: Observation, io: FederateIO, columns: NDArray[np.float32]
    ) -> None:
        super().__init__(plan, observation, io, columns)
        self._numbers = columns.data.cast("B").cast("f")

    def update(self, tick: int) -> None:
        numbers, now, value = self._numbers, self._now, self._reader.read(tick)
        assert isinstance(value, float)
        if now:
            numbers[:now] = numbers[1:]
        numbers[now] = value
        if not -_LARGEST < value < _LARGEST:
            raise _too_large(self._name)


def store(name: str, cells: NDArray[np.float32], values: LinkValue) -> None:
    """Write values of the observation with that name."""
    try:
        with np.errstate(over="raise"):
            cells[...] = values
    except FloatingPointError:
        raise _too_large(name) from None


def _too_large(name: str) -> CosimError:
    return CosimError(
        f"The observation {name} is too large for float32, which ends at 3.4e38. "
        "Its model has probably diverged: check its step, or end the episode earlier with `terminate`."
    )
