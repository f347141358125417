"""The wall clock that `realtime` follows.

HELICS could wait for it too. But nothing interrupts that wait, and it includes a federate's offset, so that
an action would reach a later stage only after a part of the period.
"""

from time import monotonic

from cosimgym_env.plan.data import Plan


class WallClock:
    """It starts when it is made. A tick is due `lead` seconds before its simulated time."""

    def __init__(self, plan: Plan, lead: float) -> None:
        self._plan, self._lead, self._start = plan, lead, monotonic()

    def seconds_until(self, tick: int) -> float:
        return -self.seconds_behind(tick) - self._lead

    def seconds_behind(self, tick: int) -> float:
        return monotonic() - self._start - self._plan.seconds(tick)
