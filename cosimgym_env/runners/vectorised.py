"""The runner of a vectorised model, whose object computes all instances and copies in each call."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cosimgym_env.model_api import Clock, Episode, Model, Values
from cosimgym_env.model_api.arrays import FloatOrArray, Mask
from cosimgym_env.model_api.saved_state import CannotSave, SavedState, save, save_state, state_before_call
from cosimgym_env.plan.federates.parameters import is_number
from cosimgym_env.runners import copies
from cosimgym_env.runners.base import Runner, SavedObject, ServingObject, Warn
from cosimgym_env.runners.episodes import RunningEpisodes
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.values import not_a_dict


@dataclass
class _ModelObject:
    """An object, and the copies whose outputs are taken from it."""

    model: Model
    copies: Mask


class VectorisedRunner(Runner):
    """One object serves all copies. When only some of them reset or step, the others get their state back.

    If the state cannot be divided by copy, the copies that reset get an object of their own instead.
    """

    def __init__(self, factory: ModelFactory, episodes: RunningEpisodes, warn: Warn) -> None:
        super().__init__(factory, episodes, warn)
        self._objects: list[_ModelObject] = []
        self._everyone = np.ones(self.shape[0], bool)
        self._leads = {key: lead.reshape(-1, 1, 1) for key, lead in self.factory.leads.items()}
        #: The tick at which each copy's episode began, or one tick for all. Floats are quicker to convert.
        self._origins: FloatOrArray = 0
        self._episode = Episode(0.0)
        self._can_divide_state = True

    def step(self, inputs: Values, tick: int, mask: Mask | None = None) -> Values:
        clock = Clock(self._episode, self.plan.seconds(tick - self._origins), self.factory.dt)
        if mask is None and len(self._objects) == 1:
            return self._step_object(self._objects[0].model, inputs, clock)
        stepping = self._everyone if mask is None else mask
        gathered: Values = {}
        for each in [each for each in self._objects if (each.copies & stepping).any()]:
            before = state_before_call(each.model, self._episode) if (each.copies & ~stepping).any() else None
            own = each.copies[:, None]
            for key, value in self._step_object(each.model, inputs, clock).items():
                gathered[key] = np.where(own, value, gathered[key]) if key in gathered else value
            if before:
                self._keep_others(each, before, stepping)
        return gathered

    def objects(self) -> list[ServingObject]:
        return [
            ServingObject(each.model, self._episode, np.flatnonzero(each.copies)) for each in self._objects
        ]

    def get_state(self) -> list[SavedObject]:
        return [SavedObject(save_state(each.model, self._episode), each.copies) for each in self._objects]

    def set_state(self, state: list[SavedObject]) -> None:
        super().set_state(state)
        self._episode.seed = self._seeds
        self._find_origins()
        while len(self._objects) > len(state):
            self._objects.pop().model.close()
        while len(self._objects) < len(state):
            self._add_object(self._everyone)
        for each, saved in zip(self._objects, state, strict=True):
            if saved.copies is not None and len(saved.copies) == self.shape[0]:
                each.copies, loaded = saved.copies, saved.model.load(each.model, self._episode)
            else:
                each.copies, loaded = self._everyone, self._by_copy(copies.spread, saved.model, each.model)
            each.model.set_state(loaded)

    def reseed(self) -> None:
        super().reseed()
        self._episode.seed = self._seeds

    def close(self) -> None:
        with ExitStack() as stack:  # every one is closed, whichever raises
            while self._objects:
                stack.callback(self._objects.pop().model.close)

    def _begin_episode(self) -> None:
        self._find_origins()
        starts = self.episodes.starts["start"]
        self._episode = self.factory.episode(
            starts[:, None].copy() if self.shape[0] > 1 else starts.item(),
            self._seeds,
            np.arange(self.shape[1])[None],
            {key: self._filled(drawn.all()) for key, drawn in self._init_state.items()},
            self._everyone[:, None],
        )

    def _reset(self, mask: Mask | None) -> Values:
        self._begin_episode()
        before = None if mask is None else self._state_to_divide()
        if mask is None or before is None:
            return self._reset_whole_object(self._everyone if mask is None else mask)
        only = self._objects[0]
        self._renew(only)
        self._episode.mask = mask[:, None]
        outputs = self.factory.initial_outputs(only.model, self._episode, self._leads)
        self._keep_others(only, before, mask)
        return outputs

    def _find_origins(self) -> None:
        self._origins = self.episodes.origins.astype(float) if self.episodes.latest_origin else 0

    def _state_to_divide(self) -> SavedState | None:
        if self._can_divide_state and len(self._objects) == 1:
            try:
                return state_before_call(self._objects[0].model, self._episode)
            except CannotSave:
                self._can_divide_state = False
        return None

    def _reset_whole_object(self, mask: Mask) -> Values:
        """Give the masked copies an object that serves no others."""
        for each in self._objects:
            each.copies = each.copies & ~mask
        idle = [each for each in self._objects if not each.copies.any()]
        self._objects = idle[:1] + [each for each in self._objects if each.copies.any()]
        for each in idle[1:]:
            each.model.close()
        if idle:
            idle[0].copies = mask
            self._renew(idle[0])
        else:
            self._objects.insert(0, _ModelObject(self._make(), mask))
        return self.factory.initial_outputs(self._objects[0].model, self._episode, self._leads)

    def _keep_others(self, changed: _ModelObject, before: SavedState, mask: Mask) -> None:
        """Give the object's copies outside the mask the state that they had before."""
        try:
            changed.model.set_state(self._by_copy(copies.merge, before, changed.model, mask))
        except CannotSave:
            self._can_divide_state = False
            model = self._add_object(changed.copies & ~mask)
            model.set_state(before.load(model, self._episode))
            changed.copies = changed.copies & mask

    def _by_copy(self, combine: Callable[..., Any], saved: SavedState, model: Model, *arguments: Any) -> Any:
        """A function of copies.py, for a saved state and the model's present one."""
        if saved.has_views:
            raise CannotSave("arrays in its state share their memory")

        def are_equal(*parts: Any) -> bool:
            return len({save(part, model, self._episode) for part in parts}) == 1

        return combine(saved.load(model, self._episode), model.get_state(), *arguments, self.shape, are_equal)

    def _step_object(self, model: Model, inputs: Values, clock: Clock) -> Values:
        outputs = model.step(inputs, clock)
        if type(outputs) is not dict and not hasattr(outputs, "keys"):
            raise not_a_dict(outputs)
        if self._leads:
            outputs = self.factory.with_forecasts(model, outputs, clock, self._leads)
        if len(outputs) > len(self._known_outputs):
            self._warn_of_undeclared(outputs)
        return outputs

    def _add_object(self, served: Mask) -> Model:
        """A new object that is ready for `set_state`."""
        self._objects.append(_ModelObject(model := self._make(), served))
        model.reset(replace(self._episode, mask=self._everyone[:, None]))
        return model

    def _renew(self, each: _ModelObject) -> None:
        if self.redraws:
            old, each.model = each.model, Model()
            old.close()
            each.model = self._make()

    def _make(self) -> Model:
        return self.factory.make({name: drawn.all() for name, drawn in self._parameters.items()})

    def _filled(self, value: Any) -> Any:
        is_numeric = isinstance(value, np.ndarray) or is_number(value)
        return np.full(self.shape, value, float) if is_numeric else value
