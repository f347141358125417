"""The errors of a forecast: their size at each lead, and how long they persist."""

from collections.abc import Mapping
from itertools import product
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

from cosimgym_env.model_api import Clock, randomness
from cosimgym_env.model_api.arrays import FloatOrArray, Mask
from cosimgym_env.model_api.durations import to_seconds
from cosimgym_env.model_api.quantities import NonNegative

#: Two times become one index as `first * _APART + second`.
_APART = 2.0**24


def _with_unit(duration: object) -> float:
    """A bare 6 would be six seconds, where hours are far more likely to be meant."""
    if isinstance(duration, Real) and duration != 0:
        raise ValueError(f"give the duration {duration} a unit, as in {duration}h")
    return to_seconds(duration)


class ForecastNoise(BaseModel):
    """Errors that grow with the lead, or that persist from one forecast to the next."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    #: Leads in seconds, each with its standard deviation. It is written as a mapping, or as one number.
    sd: tuple[tuple[float, float], ...]
    persistence: Annotated[float, BeforeValidator(_with_unit)] = 0.0

    @field_validator("sd", mode="before")
    @classmethod
    def _as_points(cls, written: Any) -> list[tuple[float, float]]:
        by_lead = written if isinstance(written, Mapping) else {0: written}
        sizes = by_lead.values()
        if not sizes or not all(type(each) is not bool and _is_a_size(each) for each in sizes):
            raise ValueError(
                "expected a number of 0 or more, or one for each lead as in {1h: 0.5, 1d: 2}, "
                f"but got {written}"
            )
        points = {_with_unit(lead): float(size) for lead, size in by_lead.items()}
        if len(points) < len(by_lead):
            raise ValueError("two of these leads are equally long; remove one")
        return sorted(points.items())


def _is_a_size(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < np.inf


#: A number is a standard deviation for all leads, without persistence.
Noise = NonNegative | ForecastNoise


def is_exact(noise: Noise) -> bool:
    return not np.any([size for _, size in noise.sd] if isinstance(noise, ForecastNoise) else noise)


def forecast_error(
    noise: Noise, output: str, clock: Clock, lead: FloatOrArray, needed: Mask | bool | None = None
) -> FloatOrArray:
    """Normal errors that the episode's seed fixes. The present has none.

    `needed` marks the errors that make a difference. The others may be zero, which spares drawing them.
    """

    def draw(first: FloatOrArray, second: FloatOrArray) -> FloatOrArray:
        episode, index = clock.episode, first * _APART + second
        return randomness.normal(episode.seed, f"forecast of {output}", episode.instance, index, needed)

    if not isinstance(noise, ForecastNoise):
        return noise * (lead > 0) * draw(clock.elapsed, lead)
    leads, sizes = zip(*noise.sd, strict=True)
    size = np.interp(lead, leads, sizes) * (lead > 0)
    if not noise.persistence:
        return size * draw(clock.elapsed, lead)
    # Draws lie on a grid of the time at which a forecast is made and the time that it is for. If they
    # depended on the latter alone, two forecasts of different accuracy would reveal the true value.
    made, target = (_neighbours(time / noise.persistence) for time in (clock.elapsed, clock.elapsed + lead))
    return size * sum(
        weight * other_weight * draw(first, second)
        for (first, weight), (second, other_weight) in product(made, target)
    )


def _neighbours(position: FloatOrArray) -> list[tuple[FloatOrArray, FloatOrArray]]:
    """The whole numbers on both sides, with weights whose squares add up to 1, which keeps the variance."""
    below = np.floor(position)
    angle = (position - below) * np.pi / 2
    return [(below, np.cos(angle)), (below + 1, np.sin(angle))]
