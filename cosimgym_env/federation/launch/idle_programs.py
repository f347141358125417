"""Foreign programs that ask for the last time of HELICS, as many do when they are finished.

If two of them read each other, HELICS 3.6.1 can keep both at their last grant for ever, and with them every
federate that needs a later one. The agent's last observation needs a grant just after the episode's end.
"""

import threading
from contextlib import suppress
from json import JSONDecodeError

from cosimgym_env.errors import FederateError
from cosimgym_env.federation.helics_api import LAST_TIME, HelicsBroker


class IdlePrograms:
    """Lets such programs leave once they have reached `end`, the episode's end in HELICS time."""

    def __init__(self, broker: HelicsBroker, end: float) -> None:
        self._broker, self._end = broker, end
        self._thread: threading.Thread | None = None
        self._times: dict[str, tuple[float, float]] = {}

    def look(self) -> None:
        """For when a grant is late. It asks on a thread, since a program that hangs gives no answer."""
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._release, name="cosimgym query", daemon=True)
            self._thread.start()

    def explain(self) -> str | None:
        """Why no grant comes, if they are the reason."""
        idle = self._idle()
        if len(idle) < 2 or any(granted >= requested for granted, requested in self._times.values()):
            return None
        return (
            f"The programs {' and '.join(map(repr, sorted(idle)))} have asked for HELICS_TIME_MAXTIME, by "
            f"HELICS time {max(idle.values()):.15g}, and HELICS lets them wait for each other. "
            "If they are finished then, let the episode end at that time."
        )

    def wait(self) -> None:
        """Until no query is under way. Disconnecting the broker ends one."""
        if self._thread:
            self._thread.join()

    def _idle(self) -> dict[str, float]:
        return {
            name: granted
            for name, (granted, requested) in self._times.items()
            if granted < LAST_TIME < requested
        }

    def _release(self) -> None:
        with suppress(FederateError, JSONDecodeError):  # a broker that is stopping gives no JSON
            before, self._times = self._times, self._broker.times()
            for name, granted in self._idle().items():
                if before == self._times and round(granted, 9) >= round(self._end, 9):
                    self._broker.terminate(name)
