"""One figure over many episodes or days, with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10, sqrt

import numpy as np

from cosimgym_env.model_api import require


@dataclass(frozen=True)
class Estimate:
    """The mean of one figure, with its uncertainty. `str` gives it as `mean ± ci`."""

    #: The mean of `values`, or their extreme for a `min` or `max` KPI. If continuous, it is for a day.
    mean: float
    #: Half the width of the 95 % confidence interval of the mean. None for a single value or an extreme.
    ci: float | None
    #: The figure in each episode, in the order of `Comparison.starts`. If continuous, on each of
    #: `Comparison.days`. Over seeds, the `mean` of each run.
    values: list[float]

    @staticmethod
    def of(values: Sequence[float]) -> "Estimate":
        """The estimate from one or more independent values, by Student's t."""
        count, ci = len(values), None
        if count > 1:
            ci = float(_quantile(count) * np.std(np.subtract(values, values[0]), ddof=1) / count**0.5)
        return Estimate(float(np.mean(values)), ci, list(values))

    @staticmethod
    def of_days(totals: Sequence[float], lengths: Sequence[float]) -> "Estimate":
        """The total for a whole day, from days in a row. `lengths` are in days.

        Neighbouring days are alike. So the interval is by batch means: the root of n blocks of days count
        as the independent values. A day of no length, as after a termination, is in no block.
        """
        mean, ci = sum(totals) / sum(lengths), None
        deviations = np.subtract(totals, mean * np.array(lengths))[np.array(lengths) > 0]
        count = ceil(sqrt(len(deviations)))
        if count > 1:
            blocks = np.array_split(deviations, count)
            squares = sum(block.sum() ** 2 for block in blocks)
            ci = _quantile(count) * sqrt(squares * count / (count - 1)) / sum(lengths)
        return Estimate(mean, ci, list(totals))

    def __str__(self) -> str:
        digits = _decimals(max(abs(self.mean), self.ci or 0))
        return f"{self.mean:z.{digits}f}" + ("" if self.ci is None else f" ± {self.ci:.{digits}f}")


def rounded(value: float) -> str:
    """With as many digits as an estimate has."""
    return str(Estimate(value, None, []))


def _quantile(count: int) -> float:
    return float(require("scipy.special", "train").stdtrit(count - 1, 0.975))


def _decimals(size: float) -> int:
    if size >= 1:
        return max(0, 3 - floor(log10(size)))
    return 6 if 1e-6 <= size < 0.01 else 3
