"""The two queues on which the caller and the agent's callback, on a thread of HELICS, take turns."""

from queue import Empty, SimpleQueue

from cosimgym_env.federation.status import StatusMessage

_POLL_INTERVAL = 0.2  # seconds; a notebook's interrupt is only noticed between two waits


class Handover:
    """The caller asks for a time and waits. The callback hands over the grant, and waits in turn."""

    def __init__(self) -> None:
        #: Grants, and whatever else the caller is to hear of.
        self.inbox: SimpleQueue[float | StatusMessage] = SimpleQueue()
        self._requests: SimpleQueue[float | None] = SimpleQueue()

    def request(self, time: float) -> float | StatusMessage | None:
        """For the caller: ask for that time, and `receive`."""
        self._requests.put(time)
        return self.receive()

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
        if time:  # nobody waits for the grant of time 0, with which a federate begins
            self.inbox.put(time)
        return self._requests.get()
