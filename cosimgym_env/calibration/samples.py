"""Which measurements are compared with a simulated topic, and what the simulation gives for each."""

from dataclasses import dataclass, replace

import numpy as np

from cosimgym_env.calibration.replay import Pair
from cosimgym_env.calibration.rows import Rows
from cosimgym_env.datafiles.timeline import TOLERANCE
from cosimgym_env.model_api.arrays import FloatArray, Mask

#: The share of a step that shorter rows must cover, for their mean to count as the step's.
_COVERED = 0.9


@dataclass(frozen=True)
class Samples:
    """Each is a mean from its begin to its end or, if `are_instants`, the value at that one time."""

    pair: Pair
    #: The simulated output is the value at the end of its step.
    is_state: bool
    are_instants: bool
    begins: FloatArray
    ends: FloatArray
    values: FloatArray

    def only(self, kept: Mask) -> "Samples":
        return replace(self, begins=self.begins[kept], ends=self.ends[kept], values=self.values[kept])

    def simulated(self, edges: FloatArray, outputs: FloatArray) -> FloatArray:
        """From the output of each step between those edges."""
        if self.are_instants:
            return np.interp(self.ends, edges[1:], outputs)
        if self.is_state:
            outputs = (outputs + np.r_[outputs[0], outputs[:-1]]) / 2
        integral = np.r_[0, np.cumsum(outputs * np.diff(edges))]
        at_begins, at_ends = np.interp([self.begins, self.ends], edges, integral)
        means: FloatArray = (at_ends - at_begins) / (self.ends - self.begins)
        return means


def samples_of(pair: Pair, rows: Rows, edges: FloatArray, is_state: bool) -> Samples:
    """The rows within the steps between `edges`, with at most one sample for each step."""
    is_known = ~np.isnan(rows.values)
    values, stamps = rows.values[is_known], rows.stamps[is_known]
    begins, ends, period = rows.edges[:-1][is_known], rows.edges[1:][is_known], edges[1] - edges[0]
    if are_instants := is_state and rows.method != "average":
        # A state is known only at the edges, so of several rows the nearest is the one to compare.
        position = (stamps - edges[0]) / period
        nearest_first = np.argsort(np.abs(position - position.round()), kind="stable")
        kept = nearest_first[np.unique(position.round()[nearest_first], return_index=True)[1]]
        begins, ends, values = stamps[kept], stamps[kept], values[kept]
    else:
        if rows.method == "interpolate":
            begins = edges[0] + (stamps - edges[0] + TOLERANCE) // period * period
            ends = begins + np.minimum(np.diff(rows.edges)[is_known], _COVERED * period * (1 + 1e-9))
        begins, ends, values = _short_rows_joined(begins, ends, values, edges)
    # The first step's state is the first that every model gives.
    is_within = (begins >= edges[int(is_state)] - TOLERANCE) & (ends <= edges[-1] + TOLERANCE)
    return Samples(pair, is_state, are_instants, begins, ends, values).only(is_within)


def _short_rows_joined(
    begins: FloatArray, ends: FloatArray, values: FloatArray, edges: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    period, lengths = edges[1] - edges[0], ends - begins
    is_long = lengths > (1 + _COVERED) / 2 * period
    weights, middles = np.where(is_long, 0, lengths), (begins + ends) / 2
    covered, total = (np.histogram(middles, edges, weights=each)[0] for each in (weights, weights * values))
    is_covered = covered >= _COVERED * period
    begins, ends = np.r_[begins[is_long], edges[:-1][is_covered]], np.r_[ends[is_long], edges[1:][is_covered]]
    values, order = np.r_[values[is_long], total[is_covered] / covered[is_covered]], np.argsort(begins)
    return begins[order], ends[order], values[order]
