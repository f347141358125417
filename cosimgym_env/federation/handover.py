"""The two queues on which the caller and the agent's callback, on a thread of HELICS, take turns."""

from multiprocessing import parent_process
from queue import Empty, SimpleQueue
from time import perf_counter

from cosimgym_env.cores import call_on, core_finder, quicker_choices, shared
from cosimgym_env.federation.status import StatusMessage

_POLL_INTERVAL = 0.2  # seconds; a notebook's interrupt is only noticed between two waits


class Handover:
    """The caller asks for a time and waits. The callback gives it the grant, and waits for the next request.

    Where it is quicker, both wait on the caller's core.
    """

    def __init__(self) -> None:
        #: Grants, and whatever else the caller is to hear of.
        self.inbox: SimpleQueue[float | StatusMessage] = SimpleQueue()
        self._requests: SimpleQueue[float | None] = SimpleQueue()
        # The processes of a vector env compete for cores, and each is quicker on whichever is free.
        self._find_core = None if parent_process() else core_finder()
        self._core: int | None = None
        self._shares_core = quicker_choices(perf_counter)

    def request(self, time: float) -> float | StatusMessage | None:
        """For the caller: ask for that time, and `receive`."""
        self._core = self._find_core() if self._find_core and next(self._shares_core, False) else None
        return call_on(self._core, self._send_request, time)

    def receive(self) -> float | StatusMessage | None:
        """For the caller: the next item of the `inbox`, or None after a short wait."""
        try:
            return self.inbox.get(True, _POLL_INTERVAL)
        except Empty:
            return None

    def leave(self) -> None:
        """For the caller: the agent is to leave the federation."""
        self._requests.put(None)

    def on_grant(self, time: float) -> float | None:
        """The callback. Gives the time to ask for next, or None to leave."""
        if not time:  # the first request is already on its way
            return self._requests.get()
        request = call_on(self._core, self._send_grant, time)
        shared.core = self._core
        return request

    def _send_request(self, time: float) -> float | StatusMessage | None:
        self._requests.put(time)
        return self.receive()

    def _send_grant(self, time: float) -> float | None:
        self.inbox.put(time)
        return self._requests.get()
