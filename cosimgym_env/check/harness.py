"""Runs one model for `check_model`: in the engine's own runners, on made-up inputs, without HELICS."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api import Model, Port, Values
from cosimgym_env.plan.data import FederatePlan, Plan
from cosimgym_env.plan.wiring import STEPS, FederateWiring, Forecast
from cosimgym_env.runners.base import Runner
from cosimgym_env.runners.choice import runner_for
from cosimgym_env.runners.episodes import EPISODE_STARTS, ResetCommand, RunningEpisodes, single_episode
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.instance import HAS_NEW_INPUT
from cosimgym_env.runners.plain import PerInstanceRunner, ScalarRunner
from cosimgym_env.runners.values import ABSENT, as_object_array, plain_objects, store_numbers
from cosimgym_env.runners.vectorised import VectorisedRunner
from cosimgym_env.user_code import users_code

_STEPS, _LEADS = 100, 4
_TYPES = {"double": float, "integer": int, "boolean": bool}

#: The outputs of one episode, from the initial ones on. Each has instances on its last axis.
Trace = list[dict[str, NDArray[Any]]]


@dataclass(frozen=True)
class Trial:
    """An episode, whose number from 0 to 3 fixes its seed, its start and its random inputs."""

    number: int
    inputs: Literal["random", "default", "low", "high"] = "random"


@dataclass(frozen=True)
class ModelHarness:
    """Plays trials with a model in each of the ways in which the engine may run it."""

    plan: Plan
    federate: FederatePlan
    model: type[Model]
    inputs: Mapping[str, Any]
    forecasts: Sequence[str] = ()

    def __post_init__(self) -> None:
        for key in self.inputs:
            if key not in self.federate.inputs:
                raise CosimError(
                    f"inputs: the model has no input '{key}'. {suggest(key, self.federate.inputs)}"
                )
        if self.steps < 2:
            raise CosimError("the checks need 4 steps or more; move end_time later or shorten real_period")

    @property
    def steps(self) -> int:
        return min(_STEPS, self._ticks // 2)

    @property
    def _ticks(self) -> int:
        return self.plan.ticks_within(self.plan.end - self.plan.start)

    def forecasting(self, outputs: Sequence[str] | None) -> "ModelHarness":
        numbers = [key for key, port in self.federate.outputs.items() if port.is_number]
        for key in outputs or ():
            if key not in numbers:
                raise CosimError(
                    f"forecasts: the model has no numeric output '{key}'. {suggest(key, numbers)}"
                )
        return replace(self, forecasts=numbers if outputs is None else outputs)

    def play_alone(
        self, *trials: Trial, runner: type[Runner] = PerInstanceRunner, hand_over_at: int | None = None
    ) -> Trace:
        """The last of these episodes, which run one after the other, in plain floats."""
        with closing(_Player(self, runner, copies=1)) as player:
            return [player.play({0: [trial]}, hand_over_at)[trial] for trial in trials][-1]

    def play_together(self, successor: Trial | None = None) -> dict[Trial, Trace]:
        """Trials 0 to 2 as the copies of a vector env. Halfway, `successor` takes the place of the first."""
        trials = [Trial(0), Trial(1), Trial(2)]
        runner = runner_for(FederateWiring(self.federate), len(trials))
        with closing(_Player(self, runner, len(trials))) as player:
            return player.play({0: trials} | ({self.steps // 2: [successor]} if successor else {}))

    def start(self, trial: Trial) -> float:
        # Sevenths of the span keep the starts at different times of day.
        return self.plan.start + self.plan.seconds((self._ticks - self.steps) * 2 * trial.number // 7)

    def feed(self, trial: Trial) -> dict[str, NDArray[Any]]:
        """Each input for the whole episode, as steps by instances."""
        rng, shape = np.random.default_rng(trial.number), (self.steps, self.federate.n_instances)
        feed = {}
        for key, port in self.federate.inputs.items():
            if not port.is_number:
                feed[key] = np.broadcast_to(as_object_array(port, self.inputs.get(key, port.default)), shape)
                continue
            low, high = self.range_of(key)
            usual = (low + high) / 2 if key in self.inputs or port.default is None else port.default
            kinds: Values = {
                "random": rng.uniform(low, high, shape),
                "default": usual,
                "low": low,
                "high": high,
            }
            values = kinds[trial.inputs]
            values = values if port.type == "double" else np.rint(values)
            feed[key] = np.broadcast_to(values, shape).astype(_TYPES[port.type])
        return feed

    def range_of(self, key: str) -> tuple[float, float]:
        port = self.federate.inputs[key]
        if key in self.inputs:
            given = self.inputs[key]
            if np.shape(given) not in ((), (2,)) or np.asarray(given).dtype.kind not in "biuf":
                raise CosimError(f"inputs: expected a number or (low, high) for '{key}', but got {given!r}")
            return float(np.min(given)), float(np.max(given))
        if port.type == "boolean":
            return 0, 1
        # Without two bounds, nothing says how far an input goes: it stays within 1 of what is known.
        known = [each for each in (port.low, port.high) if each is not None and np.isfinite(each)]
        if len(known) == 2:
            return known[0], known[1]
        centre = port.default if port.default is not None else known[0] if known else 0
        low, high = np.clip([centre - 1, centre + 1], port.low, port.high if known else np.inf)
        return low, high


class _Player:
    """A runner for as long as it lives, and the checks that the engine makes on each output."""

    def __init__(self, harness: ModelHarness, kind: type[Runner], copies: int) -> None:
        federate = harness.federate
        self._harness, self._shape = harness, (copies, federate.n_instances)
        self._episodes = RunningEpisodes(copies)
        forecasts = {f"forecast of {key}": Forecast(key, range(1, _LEADS + 1)) for key in harness.forecasts}
        factory = ModelFactory(harness.plan, FederateWiring(federate, forecasts=forecasts), harness.model)
        # The runner would warn of undeclared outputs, which `_checked` refuses.
        self._make_runner = partial(kind, factory, self._episodes, lambda warning: None)
        self._runner = self._make_runner()
        self._ports = {**federate.outputs, **dict.fromkeys(forecasts, Port())}

    def close(self) -> None:
        self._runner.close()

    def play(self, beginning: dict[int, list[Trial]], hand_over_at: int | None = None) -> dict[Trial, Trace]:
        """At each tick of `beginning`, its trials begin in the first copies."""
        traces: dict[Trial, Trace] = {}
        feeds, running = {}, {}
        for tick in range(self._harness.steps):
            if tick in beginning:
                initial = self._reset(tick, beginning[tick])
                for copy, trial in enumerate(beginning[tick]):
                    running[copy], feeds[trial] = trial, self._harness.feed(trial)
                    traces[trial] = [_of_copy(initial, copy)]
            if tick == hand_over_at:
                self._hand_over()
            inputs = {
                key: np.stack([feeds[trial][key][len(traces[trial]) - 1] for trial in running.values()])
                for key in self._harness.federate.inputs
            }
            outputs = self._step(tick, inputs)
            for copy, trial in running.items():
                traces[trial].append(_of_copy(outputs, copy))
        return traces

    def _reset(self, tick: int, trials: list[Trial]) -> Values:
        episodes = np.zeros(self._shape[0], EPISODE_STARTS)
        for copy, each in enumerate(trials):
            (episodes[copy],) = single_episode(each.number, self._harness.start(each), self._harness.steps)
        command = ResetCommand(tick, 0, episodes)
        self._episodes.begin(command)
        with users_code(self._doing("reset")):
            outputs = self._runner.reset(command.mask)
        return self._checked({key: value for key, value in outputs.items() if not _is_absent(value)}, "reset")

    def _hand_over(self) -> None:
        """A new object that has been reset to the same episode takes over the state."""
        with users_code("get_state"):
            state = self._runner.get_state()
        self._runner.close()
        self._runner = self._make_runner()
        with users_code("set_state"):
            self._runner.reset()
            self._runner.set_state(state)

    def _step(self, tick: int, inputs: dict[str, NDArray[Any]]) -> Values:
        is_scalar = isinstance(self._runner, ScalarRunner)
        handed = deepcopy({key: values.item(0) for key, values in inputs.items()} if is_scalar else inputs)
        with users_code(self._doing("step")):
            outputs = self._runner.step(
                handed | ({HAS_NEW_INPUT: True} if self._harness.federate.sleeps else {}), tick
            )
        for key in inputs if isinstance(self._runner, VectorisedRunner) else ():
            if (handed[key] != inputs[key]).any():
                raise CosimError(f"step changed its input '{key}' in place; write x = x + y, not x += y")
        checked = self._checked(outputs, "step")
        if missing := sorted(self._ports.keys() - checked.keys()):
            raise CosimError(f"step gave no '{missing[0]}'; it must return every output")
        return checked

    def _doing(self, method: str) -> str:
        methods = f"{method} or forecast" if self._harness.forecasts else method
        if isinstance(self._runner, VectorisedRunner):
            return f"{methods}, given arrays (use np.where, np.minimum and the like),"
        return methods

    def _checked(self, outputs: Values, method: str) -> Values:
        """Copies of the outputs, with copies and instances on their last two axes."""
        checked = {}
        for key in sorted(outputs.keys() - {STEPS}):
            if key not in self._ports:
                raise CosimError(
                    f"{method} gave '{key}', which is not in outputs. {suggest(key, self._ports)}"
                )
            port, leads = self._ports[key], () if key in self._harness.federate.outputs else (_LEADS,)
            if port.is_number:
                checked[key] = np.empty((*leads, *self._shape))
                store_numbers(key, outputs[key], checked[key])
            else:
                plain = plain_objects(key, port, outputs[key], self._shape, is_initial=False)
                checked[key] = np.vectorize(repr, otypes=[object])(plain)
        return checked


def _is_absent(value: Any) -> bool:
    """A runner marks a missing initial value with None, alone or in an array, or with ABSENT."""
    return any(item is None or (isinstance(item, float) and item == ABSENT) for item in np.ravel(value))


def _of_copy(outputs: Values, copy: int) -> dict[str, NDArray[Any]]:
    return {key: values[..., copy, :] for key, values in outputs.items()}
