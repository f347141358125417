"""An output on its way out of HELICS. publications.py describes the messages."""

import json
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.federation.helics_api import HelicsFederate
from cosimgym_env.federation.interfaces.publications import INITIAL, RESET_ROWS, address
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.wiring import PublicationPlan
from cosimgym_env.runners.values import ABSENT

_FROM_JSON: dict[str, Any] = {"string": str, "complex": lambda pair: complex(*pair), "vector": np.array}


def make_subscription(
    helics_federate: HelicsFederate, key: str, layout: PublicationPlan, copies: int
) -> "Subscription":
    kind: Any = Subscription
    if not layout.port.is_number:
        kind = ObjectSubscription
    elif layout.block_length:
        kind = BlockSubscription
    return kind(helics_federate, key, layout, copies)


class Subscription:
    """One federate's subscription to an output of numbers. All its links to that output share it."""

    def __init__(
        self, helics_federate: HelicsFederate, key: str, layout: PublicationPlan, copies: int
    ) -> None:
        self.layout, self.shape = layout, layout.shape(copies)
        self._values = helics_federate.subscribe(address(layout.source.name, key))
        self._initial = helics_federate.subscribe(address(layout.source.name, key + INITIAL))
        #: The number of the latest step that has arrived, and then the ring buffer.
        self.message = np.zeros(1 + layout.depth * prod(self.shape))
        self.message[0] = -1
        self.ring: NDArray[Any] = self.message[1:].reshape(layout.depth, *self.shape)
        #: The row of each copy in `ring`, while copies share rows.
        self.index: NDArray[np.intp] | None = None
        self.is_updated = self._values.is_updated
        #: Takes the latest message. Before the first, that is junk.
        self.receive = self._values.receiver(self.message)
        self._initial_values = np.full(self.shape, ABSENT)
        self._receive_initial = self._initial.receiver(self._initial_values)

    def fetch(self) -> None:
        """Take the latest message, if there is a new one."""
        if self.is_updated():
            self.receive()

    def values(self, steps: Any, columns: slice) -> NDArray[Any]:
        """A new array with those instances' values in a step, or in each of an array of steps."""
        rows = self.ring[steps % len(self.ring), ..., columns]
        return rows.copy() if self.index is None else rows.take(self.index, -2, mode="clip")

    def rows(self, steps: NDArray[np.int64], columns: slice) -> NDArray[Any]:
        """Like `values`, but copies that share a row have it once."""
        return self.ring.take(steps % len(self.ring), 0)[..., columns]

    def begin(self, mask: Mask | None) -> None:
        """Take what the source has sent for the episodes that those copies begin."""

    def initial(self) -> NDArray[Any]:
        if self.layout.source.name != AGENT:  # there is no action before the first
            self._receive_initial()
        return self._initial_values.copy()


class ObjectSubscription(Subscription):
    """To strings, complex numbers or vectors. One that is missing is NaN."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.receive = self._receive_json

    def initial(self) -> NDArray[Any]:
        return self._objects(json.loads(self._initial.receive())).reshape(self.shape)

    def _receive_json(self) -> None:
        self.message[0], items = json.loads(self._values.receive())
        self.ring = self._objects(items).reshape(self.ring.shape)

    def _objects(self, items: list[Any]) -> NDArray[Any]:
        convert = _FROM_JSON[self.layout.port.type]
        return np.fromiter((np.nan if item is None else convert(item) for item in items), object, len(items))


class BlockSubscription(Subscription):
    """To a source that publishes blocks of steps."""

    def __init__(
        self, helics_federate: HelicsFederate, key: str, layout: PublicationPlan, copies: int
    ) -> None:
        super().__init__(helics_federate, key, layout, copies)
        self._reset_rows = helics_federate.subscribe(address(layout.source.name, key + RESET_ROWS))
        self._full_ring, self._receive_message = self.ring, self.receive
        if copies > 1:
            self.receive = self._receive_block

    def begin(self, mask: Mask | None) -> None:
        if mask is None:
            return
        self.fetch()
        if self.index is not None:
            self._full_ring[...] = self.ring.take(self.index, -2)
            self.ring, self.index = self._full_ring, None
        ring, index = self._unpack(np.frombuffer(self._reset_rows.receive()), np.count_nonzero(mask))
        self.ring[..., mask, :] = ring if index is None else ring.take(index, -2)

    def _receive_block(self) -> None:
        self._receive_message()
        self.ring, self.index = self._unpack(self.message, self.shape[-2])

    def _unpack(
        self, message: NDArray[np.float64], copies: Any
    ) -> tuple[NDArray[Any], NDArray[np.intp] | None]:
        *outer, _, width = self._full_ring.shape
        rows = int(message[0])
        end = 1 + prod(outer) * rows * width
        ring = message[1:end].reshape(*outer, rows, width)
        if rows == copies:
            return ring, None
        return ring, np.zeros(copies, np.intp) if rows == 1 else message[end : end + copies].astype(np.intp)
