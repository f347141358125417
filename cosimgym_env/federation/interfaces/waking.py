"""Whether a sleeping model has new input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.federation.interfaces.inputs import Inputs
from cosimgym_env.federation.interfaces.links import LinkReader
from cosimgym_env.model_api.arrays import BoolOrArray, Mask
from cosimgym_env.plan.data import FederatePlan


class InputChanges:
    """An input is new if its publisher has stepped since or, with an on-change flag, if its value differs."""

    def __init__(self, federate: FederatePlan, inputs: Inputs, copies: int) -> None:
        self._federate, self._shape = federate, (copies, federate.n_instances)
        self._readers = [
            (reader, inputs.auxiliary.get((key, index)))
            for key, input_ in inputs.by_key.items()
            for index, reader in enumerate(input_.readers)
            if not federate.flags.uninterruptible
        ]
        #: For each link, what the last step saw of it. The list is replaced, never changed.
        self.seen: list[NDArray[Any]] = []

    def detect(self, tick: int, mask: Mask | None) -> BoolOrArray:
        seen = [self._marker(reader, steps, tick) for reader, steps in self._readers]
        is_new = np.zeros(self._shape, bool)
        for (reader, _), now, before in zip(self._readers, seen, self.seen, strict=False):
            differs = _differs(now, before)
            if reader.link.instance == "all":
                differs = np.any(differs, axis=1, keepdims=True)
            instance = reader.link.reader_instance
            is_new[:, slice(None) if instance is None else slice(instance, instance + 1)] |= differs
        if mask is not None:  # the others have taken this step before, and what they saw then stands
            seen = [np.where(mask[:, None], now, before) for now, before in zip(seen, self.seen, strict=True)]
        self.seen = seen
        return is_new if is_new.size > 1 else is_new.item()

    def _marker(self, reader: LinkReader, steps: LinkReader | None, tick: int) -> NDArray[Any]:
        if (
            self._federate.flags.only_update_on_change
            or reader.subscription.layout.publisher.flags.only_transmit_on_change
        ):
            return np.atleast_2d(reader.read(tick))
        return np.atleast_2d(steps.read(tick)) if steps else reader.step_seen(tick)


def _differs(now: NDArray[Any], before: NDArray[Any]) -> NDArray[np.bool_]:
    if now.dtype != object:
        return now != before
    return ~np.frompyfunc(np.array_equal, 2, 1)(now, before).astype(bool)
