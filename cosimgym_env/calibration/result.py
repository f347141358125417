"""What a calibration gives, and how it is printed."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cosimgym_env.plan.describe import table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` gives. Print it for a summary.

    Errors are in the units of the simulated topic, and go by that topic as `match` names it. One is NaN if
    its days have no measurement of that topic.
    """

    #: The fitted value of each key of `parameters`. Pass it as `overrides`.
    values: dict[str, Any]
    #: The 95 % interval of each value, within its bounds. One instance's is under `KEY.per_instance.INDEX`.
    intervals: dict[str, tuple[float, float]]
    #: The parameters that the measurements do not determine, named as in `intervals`, each with the reason.
    undetermined: dict[str, str]
    #: The root mean square error on the held-out days.
    rmse: dict[str, float]
    #: The same on the days that were fitted.
    rmse_fitted: dict[str, float]
    #: The same on the held-out days, with the values that the search began from.
    rmse_before: dict[str, float]
    #: The estimated states at the start of the simulation, by topic.
    initial_state: dict[str, float]
    #: For each instance's simulated topic, a row for each sample, with `measured`, `simulated` and
    #: `held_out`. A mean stands under the start of its interval. `attrs["units"]` has the units.
    samples: "dict[str, pd.DataFrame]" = field(repr=False)
    #: What was compared and assumed, and what went wrong.
    notes: list[str]

    def __str__(self) -> str:
        values = [
            (
                _short(name),
                f"{self._value(name):.4g}",
                "not determined" if name in self.undetermined else f"{low:.4g} to {high:.4g}",
            )
            for name, (low, high) in self.intervals.items()
        ]
        errors = [
            (name, *(f"{each[name]:.3g}" for each in (self.rmse, self.rmse_fitted, self.rmse_before)))
            for name in self.rmse
        ]
        reasons = [
            f"{_short(name)} is not determined: {_short(why)}." for name, why in self.undetermined.items()
        ]
        parts = [
            table(("PARAMETER", "VALUE", "95 % INTERVAL"), values),
            table(("RMSE OF", "HELD OUT", "FITTED", "HELD OUT, BEFORE"), errors),
            "\n".join(reasons),
            "\n".join(self.notes),
        ]
        return "\n\n".join(filter(None, parts))

    def _value(self, name: str) -> Any:
        key, _, instance = name.rpartition(".per_instance.")
        return self.values[name] if name in self.values else self.values[key]["per_instance"][int(instance)]


def _short(text: str) -> str:
    return text.replace("federate_configs.", "")
