"""One model object that serves one instance in one env copy."""

from datetime import datetime

import numpy as np

from cosimgym_env.model_api import Clock, Episode, Model, Values
from cosimgym_env.model_api.saved_state import save, save_state
from cosimgym_env.plan.ticks import timestamp
from cosimgym_env.plan.wiring import STEPS
from cosimgym_env.runners.base import SavedObject, ServingObject
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.values import not_a_dict

#: Beside the inputs of a model that sleeps: for which instances and copies one of them is new.
HAS_NEW_INPUT = "#new input"
_ROUNDING = 1e-7  # seconds


class ModelInstance:
    """The object, its episode and its sleep. The object is made by the first `reset`."""

    def __init__(self, factory: ModelFactory, index: int) -> None:
        self._factory, self._index, self._sleeps = factory, index, factory.wiring.plan.sleeps
        self._model = Model()
        self._episode = Episode(0.0)
        #: For a model that sleeps: when it wakes, and the outputs that hold until then.
        self._wakes_at = 0.0
        self._outputs: Values = {}

    def reset(self, parameters: Values | None, start: float, seed: int, init_state: Values) -> Values:
        """With `parameters`, a new object takes the place of the old one."""
        factory = self._factory
        if parameters is not None:
            self.close()
            self._model = factory.make(parameters)
        self._episode = factory.episode(start, seed, self._index, init_state)
        self._wakes_at = 0.0
        self._outputs = factory.initial_outputs(self._model, self._episode, factory.leads) | {STEPS: 0}
        return self._outputs

    def step(self, inputs: Values, elapsed: float) -> Values:
        factory = self._factory
        clock = Clock(self._episode, elapsed, factory.dt)
        if self._sleeps and not inputs.pop(HAS_NEW_INPUT) and elapsed < self._wakes_at - _ROUNDING:
            outputs = self._outputs
        else:
            outputs = self._model.step(inputs, clock)
            if type(outputs) is not dict and not hasattr(outputs, "keys"):
                raise not_a_dict(outputs)
            if self._sleeps:
                outputs = self._fall_asleep(outputs, clock)
        return (
            factory.with_forecasts(self._model, outputs, clock, factory.leads) if factory.leads else outputs
        )

    def serving(self, copy: int) -> ServingObject:
        return ServingObject(self._model, self._episode, np.array([copy]), self._index)

    def get_state(self) -> SavedObject:
        rng = vars(self._episode).get("rng")
        return SavedObject(
            save_state(self._model, self._episode),
            rng=rng.bit_generator.state if rng else None,
            sleep=save((self._wakes_at, self._outputs)) if self._sleeps else None,
        )

    def set_state(self, state: SavedObject, seed: int) -> None:
        episode = self._episode
        episode.seed = seed
        if state.rng:
            episode.rng.bit_generator.state = state.rng
        else:
            vars(episode).pop("rng", None)
        self._model.set_state(state.model.load(self._model, episode))
        if state.sleep:
            self._wakes_at, self._outputs = state.sleep.load()

    def reseed(self, seed: int) -> None:
        self._episode.seed = seed
        if rng := vars(self._episode).get("rng"):  # in place, since the model may have kept it
            rng.bit_generator.state = np.random.default_rng([seed, self._index]).bit_generator.state

    def asked_keys(self) -> set[str]:
        """The keys of `init_state` that the model has asked for."""
        return self._factory.asked

    def close(self) -> None:
        model, self._model = self._model, Model()
        model.close()

    def _fall_asleep(self, outputs: Values, clock: Clock) -> Values:
        self._outputs = {**outputs, STEPS: self._outputs[STEPS] + 1}
        until = self._model.sleep_until(clock)
        if isinstance(until, datetime):
            until = timestamp(until, self._factory.plan.timezone) - self._episode.timestamp
        self._wakes_at = until or 0.0
        return self._outputs
