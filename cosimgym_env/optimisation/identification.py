"""The equations of a model that states none, found by trying it, if it proves linear.

Where its state is numbers in its attributes, each is moved in turn. That gives equations from one step to
the next, which may change with time. Any other model must respond to an impulse alike at all times.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api import Programme, Values
from cosimgym_env.model_api.base import implements
from cosimgym_env.model_api.expressions import STEPS, Array, Linear, bounds, take, total
from cosimgym_env.optimisation.predictor import Predictor
from cosimgym_env.optimisation.signals import Ticks
from cosimgym_env.optimisation.states import MOST_STATES, States, numbers

_TOLERANCE = 1e-7  # of the largest value of an output
_FIRST_STEPS = 3
_MOST_RESPONSE_STEPS = 1500  # the programme grows with their square

#: Each output, or each state, as steps by copies by instances.
Run = dict[Any, Array]


def identify(
    predictor: Predictor, inputs: Values, ticks: Ticks, outputs: Sequence[str], programme: Programme
) -> Values:
    """The outputs as expressions of the inputs. Raises `NoProgramme` unless these predict other trials."""
    trials = _Trials(predictor, inputs, ticks, outputs)
    if trials.begins_linearly():
        runs = [trials.run(each) for each in trials.tests]
        for system in _candidates(trials):
            if all(map(trials.agree, map(system.predict, trials.tests), runs)):
                return system.state(inputs, programme)
    names = " and ".join(f"'{each}'" for each in trials.low)
    raise NoProgramme(f"its model is not linear in {names}, and states no constraints")


def _candidates(trials: "_Trials") -> Iterator["_StateSpace | _Responses"]:
    states = trials.find_states()
    if states is not None:
        yield _StateSpace(trials, states)
    if states is None or len(trials.ticks) <= _MOST_RESPONSE_STEPS:  # other objects may hold more state
        yield _Responses(trials)


class _Trials:
    """Runs the model from the present. A trial gives the inputs that depend on the actions."""

    def __init__(self, predictor: Predictor, inputs: Values, ticks: Ticks, outputs: Sequence[str]) -> None:
        self.predictor, self.ticks, self.outputs = predictor, ticks, outputs
        self.shape = (len(ticks), *predictor.shape)
        self._known = {key: value for key, value in inputs.items() if not isinstance(value, Linear)}
        ranges = {key: self._range(key, value) for key, value in inputs.items() if key not in self._known}
        self.low = {key: low for key, (low, _) in ranges.items()}
        self.high = {key: high for key, (_, high) in ranges.items()}
        rng = np.random.default_rng(0)
        #: Inputs that are held at a bound show the limits of a store.
        self.tests = [self.low, self.high, self._random(rng), self._random(rng)]
        self.tests += [self.low | {key: self.high[key]} for key in ranges if len(ranges) > 1]

    def run(self, trial: Mapping[str, Array], held: States | None = None, steps: int | None = None) -> Run:
        """With `held`, each step begins in that state, and the state after it is given as well."""
        self.predictor.restart()
        ticks = self.ticks[:steps].tolist()
        keys = [*self.outputs, *(held.values if held else ())]
        run = {key: np.empty((len(ticks), *self.predictor.shape)) for key in keys}
        inputs = {**self._known, **trial}
        for step, tick in enumerate(ticks):
            if held:
                held.write(self.predictor)
            given = self.predictor.step({key: each[step % len(each)] for key, each in inputs.items()}, tick)
            for key, value in (given | held.read(self.predictor) if held else given).items():
                if key in run:
                    run[key][step] = value
        return run

    def begins_linearly(self) -> bool:
        """Most models that are not linear show it at once, which spares running a slow one for long."""
        if any(self.predictor.federate.inputs[key].type != "double" for key in self.low):
            return True
        middle = {key: (self.low[key] + self.tests[2][key]) / 2 for key in self.low}
        low, other, between = (
            self.run(each, steps=_FIRST_STEPS) for each in (self.low, self.tests[2], middle)
        )
        return self.agree({key: (low[key] + other[key]) / 2 for key in self.outputs}, between)

    def agree(self, predicted: Run, run: Run) -> bool:
        return all(
            (abs(predicted[key] - run[key]) <= _TOLERANCE * max(1.0, abs(run[key]).max())).all()
            for key in self.outputs
        )

    def find_states(self) -> States | None:
        """The attributes that the inputs affect, and that affect the outputs. None if they cannot be set."""
        predictor = self.predictor
        if implements(predictor.model, "get_state") or not predictor.federate.can_save_state:
            return None
        ends = []
        for trial in self.tests[2:4]:
            run = self.run(trial)
            ends.append(numbers(predictor))
        predictor.restart()
        found: Run = {}
        for attribute in States.affected(predictor, *ends).by_attribute():
            if not self.agree(self.run(trial, attribute), run):  # or it is only a record of the past
                found |= attribute.values
        return States(found) if len(found) <= MOST_STATES else None

    def _range(self, key: str, value: Linear) -> tuple[Array, Array]:
        """As far as the input can go within its port's bounds. Where nothing bounds it, it goes to 1."""
        port, (low, high) = self.predictor.federate.inputs[key], bounds(value)
        least, most = -np.inf if port.low is None else port.low, np.inf if port.high is None else port.high
        low, high = np.clip(least, low, high), np.clip(most, low, high)
        low = np.where(np.isfinite(low), low, np.minimum(high, 0.0) - 1)
        high = np.where(np.isfinite(high), high, np.maximum(low, 0.0) + 1)
        return np.broadcast_to(low, self.shape), np.broadcast_to(high, self.shape)

    def _random(self, rng: np.random.Generator) -> dict[str, Array]:
        trial = {}
        for key, low in self.low.items():
            value = low + rng.random((self.shape[0], 1, self.shape[2])) * (self.high[key] - low)
            trial[key] = value if self.predictor.federate.inputs[key].type == "double" else np.rint(value)
        return trial


class _StateSpace:
    """Each output and next state, as its value at a base point plus slopes times the distances from it."""

    def __init__(self, trials: _Trials, states: States) -> None:
        self._trials, self._present = trials, states.values
        self._base = base = trials.run(trials.low, states)
        self._slopes: dict[Any, Run] = {}
        for name, low in trials.low.items():
            width = trials.high[name] - low
            run = trials.run(trials.low | {name: trials.high[name]}, states)
            self._slopes[name] = {key: (run[key] - base[key]) / np.where(width, width, 1.0) for key in run}
        for state, value in states.values.items():
            distance = np.maximum(abs(value), 1.0) / 64
            run = trials.run(trials.low, States(states.values | {state: value + distance}))
            self._slopes[state] = {key: (run[key] - base[key]) / distance for key in run}

    def predict(self, trial: Mapping[str, Array]) -> Run:
        forced = self._forced(trial)
        run, now = {key: values.copy() for key, values in forced.items()}, self._present
        for step in range(self._trials.shape[0]):
            for state, value in now.items():
                distance = value - self._present[state]
                for key, values in run.items():
                    values[step] += self._slopes[state][key][step] * distance
            now = {state: run[state][step] for state in now}
        return run

    def state(self, inputs: Values, programme: Programme) -> Values:
        forced = self._forced(inputs)
        low, high = self._state_bounds(forced)
        pairs = {key: programme.state(value, low[key], high[key]) for key, value in self._present.items()}
        distances = {key: before - self._present[key] for key, (before, _) in pairs.items()}
        found = {key: value + self._effect(distances, key) for key, value in forced.items()}
        for key, (_, after) in pairs.items():
            programme.equal(after, found[key])
        return {key: found[key] for key in self._trials.outputs}

    def _forced(self, inputs: Mapping[str, Any]) -> dict[Any, Any]:
        """What each step would give if it began in the present state."""
        distances = {name: inputs[name] - low for name, low in self._trials.low.items()}
        return {key: base + self._effect(distances, key) for key, base in self._base.items()}

    def _effect(self, distances: Mapping[Any, Any], key: Any) -> Any:
        slopes = {cause: self._slopes[cause][key] for cause in distances}
        return total(distances[cause] * slope for cause, slope in slopes.items() if slope.any())

    def _state_bounds(self, forced: Mapping[Any, Any]) -> tuple[Run, Run]:
        """By interval arithmetic, with room for rounding. Binary variables further on may need them."""
        ends = {
            key: np.stack([np.broadcast_to(each, self._trials.shape) for each in bounds(forced[key])])
            for key in self._present
        }
        is_bounded = all(np.isfinite(each).all() for each in ends.values())
        for step in range(1, self._trials.shape[0] if is_bounded else 0):
            for cause, present in self._present.items():
                distances = np.clip(ends[cause][:, step - 1] - present, -1e100, 1e100)
                for key, values in ends.items():
                    values[:, step] += np.sort(self._slopes[cause][key][step] * distances, axis=0)
        low, high = {}, {}
        for key, (least, most) in ends.items():
            size = np.maximum(abs(least), abs(most))
            room = np.where(is_bounded & (size < 1e7), 1e-3 * (1 + size), np.inf)
            low[key], high[key] = least - room, most + room
        return low, high


class _Responses:
    """Each output as its value under the lowest inputs, plus the responses to all that is above those."""

    def __init__(self, trials: _Trials) -> None:
        steps = trials.shape[0]
        if steps > _MOST_RESPONSE_STEPS:
            raise NoProgramme(
                f"its model hides its state and states no constraints, which works for "
                f"{_MOST_RESPONSE_STEPS} steps at most, but there are {steps}"
            )
        self._trials, self._base = trials, trials.run(trials.low)
        self._responses: dict[str, Run] = {}
        for name, low in trials.low.items():
            height = (trials.high[name] - low).max(axis=STEPS)
            impulse = low + height * (np.arange(steps) == 0)[:, None, None]
            run = trials.run(trials.low | {name: impulse})
            self._responses[name] = {
                key: (run[key] - self._base[key]) / np.where(height, height, 1.0) for key in run
            }

    def predict(self, trial: Mapping[str, Any]) -> dict[Any, Any]:
        steps = np.arange(self._trials.shape[0])
        parts: dict[str, list[Any]] = {key: [base] for key, base in self._base.items()}
        for name, responses in self._responses.items():
            above = trial[name] - self._trials.low[name]
            for delay in steps:
                earlier = take(above, np.maximum(steps - delay, 0), STEPS) * (steps >= delay)[:, None, None]
                for key in (key for key in parts if responses[key][delay].any()):
                    parts[key].append(earlier * responses[key][delay])
        return {key: total(each) for key, each in parts.items()}

    def state(self, inputs: Values, programme: Programme) -> Values:
        return self.predict(inputs)
