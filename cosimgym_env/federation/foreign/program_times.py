"""Refuses a foreign program that counts time in another unit, or that leaves before the episode's end.

Either would leave its outputs at their last values. HELICS does not tell at which time a federate has left,
and one that reads nothing runs ahead of all others. So a time barrier holds the federation before the time
of a program's last value. A program that leaves while the barrier stands has not got that far.
"""

from collections.abc import Callable
from threading import Lock

from cosimgym_env.errors import FederateError, StartupSyncError
from cosimgym_env.federation.helics_api import HelicsBroker, HelicsFederate
from cosimgym_env.plan.data import FederatePlan, Plan


class ProgramTimes:
    """The gateways call it. `wait_for_exit` lets a program that has failed be reported as such first."""

    def __init__(
        self, broker: HelicsBroker, plan: Plan, end: int, wait_for_exit: Callable[[str], None]
    ) -> None:
        self._broker, self._plan, self._end, self._wait_for_exit = broker, plan, end, wait_for_exit
        self._lock = Lock()
        #: The tick of the last value that the episode needs, for each program that has yet to get there.
        self._last_ticks = {
            name: tick
            for name, each in plan.federates.items()
            if each.foreign and each.outputs and not each.foreign.may_end_early
            if (tick := _last_tick(each, end)) > 0
        }
        #: The HELICS federates that send each program's messages.
        self._senders: dict[str, set[str]] = {}
        self._have_left: set[str] = set()
        #: The programs whose outputs may be constants, since they have published only at time 0.
        self._constant = {
            name
            for name, each in plan.federates.items()
            if each.foreign and not (each.inputs or each.foreign.published_at_end or each.foreign.sends)
        }
        self._move_barrier()

    def connect(self, name: str, gateway: HelicsFederate) -> None:
        """In initializing mode, when the program has registered its interfaces."""
        program, plan = self._plan.federates[name], self._plan
        assert program.foreign
        if name not in self._last_ticks or (plan.time_unit == 1 and not program.foreign.sends):
            return
        owners, periods = gateway.owners(), gateway.periods()  # without a program that has left already
        endpoints = {route.endpoint for route in program.foreign.sends.values()}
        topics = {topic for key, topic in program.foreign.writes.items() if key not in program.foreign.sends}
        self._senders[name] = {owners[each] for each in endpoints & owners.keys()}
        own_periods = {periods.get(owners[each]) for each in (endpoints | topics) & owners.keys()}
        if plan.time_unit != 1 and (seconds := plan.seconds(program.period)) in own_periods:
            raise StartupSyncError(
                f"Federate '{name}' has the HELICS period {seconds:g}, so it counts time in seconds. "
                f"The scenario counts it in units of {plan.time_unit:g} s. Set `time_unit: 1s`."
            )

    def check(self, name: str, gateway: HelicsFederate, tick: int, has_new_value: bool) -> None:
        """At each step of the program's gateway."""
        program = self._plan.federates[name]
        if has_new_value and tick:
            self._constant.discard(name)
        if name in self._last_ticks:
            is_last_look = tick + program.period >= self._last_ticks[name]
            if (is_last_look or not has_new_value) and self._has_left(name, gateway):
                self._have_left.add(name)
            if is_last_look:
                self.release(name)
        if name in self._have_left - self._constant and not has_new_value:
            self._wait_for_exit(name)
            raise FederateError(
                f"its program has left HELICS, though the episode lasts {self._plan.seconds(self._end):g} s. "
                "Its outputs would keep their last values. Let the program run for longer, or shorten the "
                "episode. If those values are meant to hold, set `may_end_early: true`."
            )

    def release(self, *names: str) -> None:
        """Let these programs go on to any time."""
        with self._lock:
            if [self._last_ticks.pop(name) for name in names if name in self._last_ticks]:
                self._move_barrier()

    def _has_left(self, name: str, gateway: HelicsFederate) -> bool:
        """Messages make a federate wait for the broker, and not for their senders."""
        senders = self._senders.get(name)
        return gateway.has_lost_dependency() or bool(senders and senders & self._broker.federates_gone())

    def _move_barrier(self) -> None:
        times = [self._plan.seconds(tick) / self._plan.time_unit for tick in self._last_ticks.values()]
        self._broker.set_barrier(min(times, default=None))


def _last_tick(program: FederatePlan, end: int) -> int:
    assert program.foreign
    latest = end if program.foreign.published_at_end else end - 1
    return latest - latest % program.period
