"""The loop of a federate. It is the same in this process, in a child process and on a worker."""

import traceback
from collections.abc import Callable
from functools import partial
from threading import Event, get_ident
from typing import Any

from cosimgym_env.errors import ScenarioError, StartupSyncError
from cosimgym_env.federation.array_host import ArrayHost, takes_arrays
from cosimgym_env.federation.gateways import Gateway
from cosimgym_env.federation.helics_api import Core
from cosimgym_env.federation.orders import STOP, Order
from cosimgym_env.federation.plain_hosts import NEWS, CrowdHost, SoloHost
from cosimgym_env.federation.reports import Report
from cosimgym_env.federation.seat import Seat
from cosimgym_env.federation.startup import start_inputs
from cosimgym_env.federation.waking import Waker
from cosimgym_env.federation.writers import BadOutput, Mask
from cosimgym_env.model import Model
from cosimgym_env.plan.wiring import Wiring


class Federate:
    def __init__(
        self,
        core: Core,
        wiring: Wiring,
        name: str,
        model: type[Model] | None,
        first: Order,
        report: Callable[[Report], None],
    ) -> None:
        self._seat = seat = Seat(core, wiring, name, copies=len(first.episodes))
        self._plan, self._node, self._first, self._report = wiring.plan, seat.node, first, report
        self._host = _make_host(wiring, seat, model)
        self._readers = [(key, inlet.read) for key, inlet in seat.inputs.inlets.items()]
        self._writers = [(key, writer.write) for key, writer in seat.writers.items()]
        self._waker = Waker(seat.node.plan, seat.inputs, seat.copies) if seat.node.plan.sleeps else None
        self._period, self._first_tick = seat.node.plan.period, seat.node.plan.first_tick
        self._next: Callable[[], float | None]
        self._tick = 0
        self._redo: Mask = None
        self._dismissed, self._is_dismissed = Event(), False
        self.name = name.partition("#")[0]
        #: The thread that is inside the model, if one is.
        self.busy_thread: int | None = None

    def start(self) -> None:
        # An episode that starts at time 0 needs its initial values before that, from initializing mode.
        is_cold = self._first.shift == 0
        self._next = self._enter if is_cold else self._begin_first
        self._seat.member.run(
            self._on_grant, self._fail, partial(self._begin, self._first) if is_cold else None
        )

    def dismiss(self) -> None:
        """Leave at the next grant, whatever the orders are."""
        self._is_dismissed = True
        self._dismissed.set()

    def close(self) -> None:
        self._host.close()

    def where(self) -> str:
        """The simulated time that it has reached."""
        episodes = self._host.episodes if self._host.episodes["mask"].any() else self._first.episodes
        origins = self._seat.progress.origins
        elapsed = self._plan.seconds(self._tick - origins[0].item())
        time = self._plan.time(episodes["start"][0].item() + elapsed).isoformat()
        return f"at {time} ({elapsed:g} s into the episode{' of copy 0' if len(episodes) > 1 else ''})"

    def _on_grant(self, time: float) -> float | None:
        if self._is_dismissed:
            return None
        if not (time and self._seat.has_orders()):
            return self._next()
        data = self._seat.take_orders()
        if data == STOP:
            return None
        self._begin(Order.decode(data))
        return self._enter()

    def _begin_first(self) -> float | None:
        self._begin(self._first)
        return self._enter()

    def _begin(self, order: Order) -> None:
        """Reset the model, and publish its initial outputs."""
        self._seat.follow(order)
        self._mask = order.mask
        # One that steps before the agent has taken this step already, and repeats it for the new episodes.
        self._redo = order.mask if self._tick > order.tick else None
        self._tick = order.tick + self._first_tick
        self._end = int(self._seat.progress.ends.max()) + self._node.steps_at_end
        self.busy_thread = get_ident()
        outputs = self._host.reset(order)
        self.busy_thread = None
        for key, writer in self._seat.writers.items():
            writer.begin(outputs.get(key))

    def _enter(self) -> float | None:
        """Ask for the last grant before the episode. By then every initial value has been published."""
        before = self._tick - self._first_tick + self._first_tick % self._period - self._period
        if before + self._seat.shift < 0:
            return self._check()
        self._next = self._check
        return self._seat.time_of(before)

    def _check(self) -> float | None:
        federate = self._node.plan
        for policy, text in start_inputs(
            federate, self._seat.inputs, self._host.init_state(federate.inputs), self._mask
        ):
            self._report(Report(policy, self.name, text))
        self._next = self._step
        return self._seat.time_of(self._tick)

    def _step(self) -> float | None:
        tick, mask = self._tick, self._redo
        if tick < self._end:
            inputs = {}
            for key, read in self._readers:
                inputs[key] = read(tick)
            if self._waker:
                inputs[NEWS] = self._waker.news(tick, mask)

            self.busy_thread = get_ident()
            outputs = self._host.step(inputs, tick, mask)
            self.busy_thread = None

            step = (tick - self._first_tick) // self._period
            for key, write in self._writers:
                if key not in outputs:
                    raise BadOutput(f"it gave no '{key}'; step must return every output")
                write(step, outputs[key], mask)
        elif self._node.leader is None:
            return None  # it would run ahead for ever
        self._tick, self._redo = tick + self._period, None
        return self._seat.time_of(self._tick)

    def _fail(self, error: BaseException) -> None:
        """Report, and hold HELICS time where it is, so that no other federate steps on a stale value."""
        self.busy_thread = None
        if self._is_dismissed:
            return
        try:
            self._report(self._describe(error))
        finally:
            self._dismissed.wait()

    def _describe(self, error: BaseException) -> Report:
        if isinstance(error, StartupSyncError | ScenarioError):
            return Report(type(error).__name__, self.name, str(error))
        is_ours = isinstance(error, BadOutput) or str(error).startswith("HELICS")
        text = f"Federate '{self.name}' failed {self.where()}: {error if is_ours else _trace(error)}"
        return Report("FederateError", self.name, text, error)


def _make_host(wiring: Wiring, seat: Seat, model: type[Model] | None) -> Any:
    federate, arguments = seat.node.plan, (wiring.plan, seat.node, model or Model, seat.copies, seat.progress)
    if model is None:
        return Gateway(seat.member, *arguments)
    if seat.copies * federate.n_instances == 1:
        return SoloHost(*arguments)
    return (ArrayHost if takes_arrays(federate, model) else CrowdHost)(*arguments)


def _trace(error: BaseException) -> str:
    """The error, and its traceback from where the model's code begins."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return f"{type(error).__name__}: {error}\n\n{''.join(lines).rstrip()}"
