"""The path along which actions move to keep a limit, and the point on it at which they just keep it.

Distances are shares of each action's range. Each action that helps moves in proportion to its effect, until
it is at its most helpful level. For a linear limit, the nearest actions that keep it lie on that path.
"""

from dataclasses import dataclass

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray, Mask

#: It stands in for a divisor of 0.
TINY = 1e-100
_AIM = 0.5  # of the tolerance, within a limit
_LEAST_SLOPE = 0.1  # so that an excess keeps its sign, however far it is


@dataclass
class Path:
    """The arrays are copies by rows by members. `gains` is by how much a whole move lessens the excess."""

    moves: FloatArray
    gains: FloatArray
    #: The share of each move that leads to the action's next value, or 0 if it is continuous.
    spacing: FloatArray
    #: The share of each move that may be made, and how quickly that share grows along the path.
    most: FloatArray
    speeds: FloatArray

    def __post_init__(self) -> None:
        gains, rates = self.gains * self.most, self.gains * self.speeds
        #: The gain of the whole path.
        self.gain = gains.sum(axis=2)
        if gains.shape[2] > 1:
            order = np.argsort(self.most / np.maximum(self.speeds, TINY), axis=2)
            order += np.arange(0, order.size, order.shape[2]).reshape(*order.shape[:2], 1)
            gains, rates = gains.take(order), rates.take(order)
        # As each move ends in its turn: the gain of those that have ended, and the rate of the others.
        self._gained = gains.cumsum(axis=2) - gains
        self._rates = np.maximum(rates[..., ::-1].cumsum(axis=2)[..., ::-1], TINY)

    def shares(self, gain: FloatArray) -> FloatArray:
        """Of each move, at the point that is expected to gain that much."""
        ends = np.where(self._rates > TINY, (gain[..., None] - self._gained) / self._rates, 0.0)
        shares = np.minimum(ends.max(axis=2, keepdims=True) * self.speeds, self.most)
        return self._rounded(shares, gain) if self.spacing.any() else shares

    def _rounded(self, shares: FloatArray, gain: FloatArray) -> FloatArray:
        """Round down, and then up those that are nearest to their next value, until the gain is reached."""
        steps = shares / np.where(self.spacing > 0, self.spacing, np.inf)
        shares = np.where(self.spacing > 0, np.floor(steps + 1e-9) * self.spacing, shares)
        missing = gain - (shares * self.gains).sum(axis=2)
        order = np.argsort(np.floor(steps + 1e-9) - steps.round(9), axis=2, kind="stable")
        rises = self.spacing * (shares + self.spacing <= self.most + 1e-9)
        gains = np.take_along_axis(rises * self.gains, order, 2)
        is_raised = np.empty(shares.shape, bool)
        np.put_along_axis(is_raised, order, gains.cumsum(axis=2) - gains < missing[..., None] - 1e-12, 2)
        return shares + rises * is_raised


class Bracket:
    """Finds the gain at which the excess is just below 0, by secants and bisection, for copies by rows.

    A full or an empty device makes the excess flat on one side. Only the other side's points then count.
    `slope` and `bend` are a `Limit.curvature`, by which each excess is turned into a gain.
    """

    def __init__(
        self, excess: FloatArray, tolerance: FloatArray, slope: FloatArray, bend: FloatArray
    ) -> None:
        self._slope, self._bend = slope + 2 * bend * excess, bend
        excess, self._tolerance = self._as_gain(excess), -self._as_gain(-tolerance)
        #: The latest point that breaks the limit and the latest that keeps it, and the slope up to each.
        self._gains = np.array([0 * excess, excess + np.inf])
        self._excess, self._slopes = np.array([excess, excess + np.nan]), np.full(self._gains.shape, np.nan)
        self._latest = 0 * excess, excess
        #: The gain to try next.
        self.wanted = excess + _AIM * self._tolerance

    def add(self, gain: FloatArray, excess: FloatArray) -> Mask:
        """Take in a trial, and tell where the search must go on."""
        excess, is_kept, aim = self._as_gain(excess), excess <= 0, -_AIM * self._tolerance
        is_own = np.array([~is_kept, is_kept])
        with np.errstate(divide="ignore", invalid="ignore"):
            self._slopes = np.where(is_own, (excess - self._excess) / (gain - self._gains), self._slopes)
            self._gains, self._excess = (
                np.where(is_own, gain, self._gains),
                np.where(is_own, excess, self._excess),
            )
            wanted = gain + (aim - excess) * (gain - self._latest[0]) / (excess - self._latest[1])
            if (is_flat := abs(self._slopes) < 1e-6).any():
                one_sided = self._gains + (aim - self._excess) / self._slopes
                wanted = np.where(is_flat[0], one_sided[1], np.where(is_flat[1], one_sided[0], wanted))
        (low, high), self._latest = self._gains, (gain, excess)
        self.wanted = np.where((wanted > low) & (wanted < high), wanted, (low + high) / 2)
        return (~is_kept | (excess < -self._tolerance)) & (high - low > self._tolerance / 4)

    def _as_gain(self, excess: FloatArray) -> FloatArray:
        return excess * np.maximum(self._slope - self._bend * excess, _LEAST_SLOPE)
