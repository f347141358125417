"""How well the measurements determine each parameter, from the Jacobian at the best fit."""

from collections.abc import Sequence

import numpy as np

from cosimgym_env.calibration.search import OUTLIER, Fit
from cosimgym_env.calibration.unknowns import Parameter
from cosimgym_env.model_api.arrays import FloatArray

_PARTS = 8
#: The quantiles for 95 %: of the normal distribution, and of Student's for that many parts.
_NORMAL, _STUDENT = 1.96, 2.36
#: A combination of unknowns that acts this much less than each does is within the Jacobian's own error.
_CANCELS = 1e-4
_AT_A_BOUND = 2e-3
#: A fit whose cost is within this factor of the best one's is as good.
_AS_GOOD = 1.01


class Uncertainty:
    """All is in positions. `jacobian` and `errors` are divided by the noise."""

    def __init__(self, jacobian: FloatArray, errors: FloatArray, times: FloatArray) -> None:
        # These give the curvature and the slope of the robust loss, as those of plain least squares.
        excess = 1 + (errors / OUTLIER) ** 2
        weights = excess**-0.75
        self._effects = np.linalg.norm(jacobian * weights[:, None], axis=0)
        jacobian, errors = _without_what_cancels(jacobian * weights[:, None]), errors * excess**0.25
        # With the identity, what the samples leave open is as uncertain as its range is wide.
        information = jacobian.T @ jacobian + np.eye(jacobian.shape[1])
        self._covariance = np.linalg.inv(information)
        # A model's errors last for hours or days, so samples are not independent. The jackknife allows for
        # that: it asks how far the fit would move without each part of the time.
        moves = [
            np.linalg.solve(information - jacobian[part].T @ jacobian[part], jacobian[part].T @ errors[part])
            for part in np.array_split(np.argsort(times), _PARTS)
        ]
        #: Half the width of each 95 % interval.
        self.margins: FloatArray = np.maximum(
            _NORMAL * np.sqrt(np.diag(self._covariance)),
            _STUDENT * np.sqrt((_PARTS - 1) * np.var(moves, axis=0)),
        )

    def undetermined(
        self, parameters: Sequence[Parameter], names: Sequence[str], best: Fit, rough: Sequence[Fit]
    ) -> dict[str, str]:
        """The reason for each such parameter. `names` are those of all free unknowns."""
        reasons = {}
        for index, parameter in enumerate(parameters):
            widest, position = parameter.range.widest_margin, best.positions[index]
            as_good = [each.positions[index] for each in rough if each.cost <= _AS_GOOD * rough[0].cost]
            other = max(as_good, key=lambda each: abs(each - as_good[0]))
            side = "lower" if position < _AT_A_BOUND else "upper" if position > 1 - _AT_A_BOUND else None
            if self._effects[index] == 0:
                reason = "it has no effect on the matched topics"
            elif self._effects[index] * widest < _NORMAL:
                reason = "its effect is smaller than the noise"
            elif self.margins[index] > widest and (partners := self._partners(index, names)):
                reason = f"it is known only in combination with {', '.join(partners)}"
                reason += f", and it rests on its {side} bound" if side else ""
            elif side:
                reason = f"it rests on its {side} bound"
            elif self.margins[index] > widest:
                reason = "different days call for different values"
            elif abs(other - as_good[0]) > widest:
                reason = f"the value {parameter.range.at(other):.4g} fits as well"
            else:
                continue
            reasons[parameter.name] = reason
        return reasons

    def _partners(self, index: int, names: Sequence[str]) -> list[str]:
        """The unknowns that can make up for a change of this one."""
        deviations = np.sqrt(np.diag(self._covariance))
        correlations = np.abs(self._covariance[index] / deviations / deviations[index])
        correlations[index] = 0
        if deviations[index] * self._effects[index] < 2:  # it is hardly less certain than it would be alone
            return []
        strongest = np.flatnonzero(correlations > 0.7 * correlations.max()).tolist()
        return list(dict.fromkeys(names[each] for each in strongest))


def _without_what_cancels(jacobian: FloatArray) -> FloatArray:
    sizes = np.linalg.norm(jacobian, axis=0)
    left, values, right = np.linalg.svd(jacobian / np.where(sizes > 0, sizes, 1), full_matrices=False)
    cleaned: FloatArray = (left * np.where(values > _CANCELS, values, 0)) @ right * sizes
    return cleaned
