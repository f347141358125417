"""The base class of models that no action can affect."""

from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.model_api.base import Model, Values
from cosimgym_env.model_api.clock import Clock, Episode


class Source(Model):
    """A model with no inputs and no state, such as a tariff or recorded weather. Implement `value` only.

    Its outputs depend on the clock and the episode alone. So the engine computes many steps in one call,
    computes only the outputs that are read, and takes forecasts from the same values.

    `value` may be called for any time, in any order and more than once, so it must change nothing. A subclass
    with a `step` or a `reset` of its own is run as an ordinary model.
    """

    vectorised = True
    states = ()

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        """`output` in the step that begins at `clock`, as finite numbers that broadcast with its times.

        The clock's times are floats, or arrays with any number of axes whose last two are copies and
        instances. Draw with `clock.episode.uniform` or `normal`, with `clock.elapsed` as the index.
        """
        raise CosimError(f"{type(self).__name__} has no value(self, output, clock) method")

    def has_exact_forecast(self, output: str) -> bool:
        """Whether forecasts of `output` equal its later values. They do unless `forecast` is overridden."""
        return type(self).forecast is Source.forecast

    def reset(self, episode: Episode) -> Values:
        return self.step({}, Clock(episode, 0.0, episode.dt))

    def step(self, inputs: Values, clock: Clock) -> Values:
        return {output: self.value(output, clock) for output in self.outputs}

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        """The later values themselves. Override it to give forecasts an error."""
        return self.value(output, clock.after(lead)) + 0 * lead  # a constant gets a value for each lead

    def get_state(self) -> Any:
        return None if is_source(type(self)) else super().get_state()

    def set_state(self, state: Any) -> None:
        if state is not None:
            super().set_state(state)


def is_source(model: type[Model]) -> bool:
    """A subclass that has a `step` or a `reset` of its own is an ordinary model."""
    return issubclass(model, Source) and model.step is Source.step and model.reset is Source.reset
