"""At a reset, the stored releases showed a source's first step, which no controller can know."""

from unittest.mock import patch

from cosimgym_env import Clock
from cosimgym_env.runners.forecasters.source import ForecastedSource


def as_in_the_releases():
    """Puts only that back, so all other values, and the scores that follow, must still be the same."""

    def first_step(source, output, episode, steps):
        return source.value(output, Clock(episode, 0.0, episode.dt))

    return patch.object(ForecastedSource, "value_before", first_step)
