"""What a surrogate is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray


@dataclass(frozen=True)
class Segment:
    """Consecutive steps of one federate, each as long as `surrogate_period`.

    Each port has an array of steps by instances. An output that was not measured is NaN.
    """

    #: In seconds since 1970.
    start: float
    inputs: Mapping[str, FloatArray]
    outputs: Mapping[str, FloatArray]
    #: The outputs before the first step.
    initial: Mapping[str, FloatArray]
    #: Segments with the same start and seed differ only in their actions.
    seed: int | None = None

    @property
    def steps(self) -> int:
        return len(next(iter(self.outputs.values())))

    def instance(self, number: int) -> "Segment":
        ports = (self.inputs, self.outputs, self.initial)
        inputs, outputs, initial = (
            {key: each[..., number, None] for key, each in side.items()} for side in ports
        )
        return Segment(self.start, inputs, outputs, initial, self.seed)

    def without_gaps(self, period: float) -> list["Segment"]:
        """Its parts in which every input is known."""
        is_known = np.ones(self.steps, bool)
        for values in self.inputs.values():
            is_known &= np.isfinite(values).all(axis=1)
        parts = []
        for first, stop in np.flatnonzero(np.diff(is_known, prepend=False, append=False)).reshape(-1, 2):
            inputs, outputs = (
                {key: each[first:stop] for key, each in side.items()} for side in (self.inputs, self.outputs)
            )
            initial = {key: each[first - 1] for key, each in self.outputs.items()} if first else self.initial
            parts.append(Segment(self.start + first * period, inputs, outputs, initial, self.seed))
        return parts


def joined(segments: Sequence[Segment], side: str, names: Sequence[str]) -> FloatArray:
    """Those ports of all segments, as steps by instances by ports."""
    parts: list[Any] = []
    for segment in segments:
        ports, instances = getattr(segment, side), next(iter(segment.outputs.values())).shape[1]
        values = np.empty((1 if side == "initial" else segment.steps, instances, len(names)))
        for column, name in enumerate(names):
            values[..., column] = ports[name]
        parts.append(values)
    return np.concatenate(parts)


def filled(values: FloatArray) -> FloatArray:
    """Along the first axis, each NaN becomes the number before it, or else the first one after it."""
    is_known = np.isfinite(values)
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    latest = np.maximum.accumulate(np.where(is_known, rows, -1))
    return np.take_along_axis(values, np.where(latest < 0, is_known.argmax(axis=0), latest), axis=0)
