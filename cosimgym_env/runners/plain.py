"""Runners with one model object for each instance and copy."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Values
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.wiring import STEPS
from cosimgym_env.processes.cores import usable_cores
from cosimgym_env.processes.python import POLL_INTERVAL
from cosimgym_env.runners.base import Runner, SavedObject, ServingObject, Warn
from cosimgym_env.runners.episodes import RunningEpisodes
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.instance import ModelInstance
from cosimgym_env.runners.model_process import ModelProcess
from cosimgym_env.runners.values import ABSENT, InputValue, ModelFault, missing_output

#: The index of a copy, and that of an instance.
Place = tuple[int, int]
Result = TypeVar("Result")


class _PlainRunner(Runner):
    """The objects, in this process or each in its own, and all that is done to each of them alike."""

    def __init__(self, factory: ModelFactory, episodes: RunningEpisodes, warn: Warn) -> None:
        super().__init__(factory, episodes, warn)
        count = self.shape[0] * self.shape[1]
        has_process = count == 1 and self.federate.placement != "inprocess"
        kind = ModelProcess if self.federate.one_per_process and not has_process else ModelInstance
        self._instances: dict[Place, ModelInstance | ModelProcess] = {
            (copy, index): kind(self.factory, index) for copy, index in np.ndindex(self.shape)
        }
        self._made: set[Place] = set()
        waits = kind is ModelProcess or self.factory.model.concurrent
        self._threads = _CallThreads(count) if waits and count > 1 else None

    def objects(self) -> list[ServingObject]:
        return [
            each.serving(copy)
            for (copy, _), each in self._instances.items()
            if isinstance(each, ModelInstance)
        ]

    def get_state(self) -> list[SavedObject]:
        return self._run([instance.get_state for instance in self._instances.values()])

    def set_state(self, state: list[SavedObject]) -> None:
        super().set_state(state)
        self._run(
            [
                partial(instance.set_state, state[number % len(state)], self._seeds.item(copy))
                for number, ((copy, _), instance) in enumerate(self._instances.items())
            ]
        )

    def reseed(self) -> None:
        super().reseed()
        for (copy, _), instance in self._instances.items():
            instance.reseed(self._seeds.item(copy))

    def close(self) -> None:
        if self._threads:
            self._threads.close()
        with ExitStack() as stack:  # every one is closed, whichever raises
            for instance in self._instances.values():
                stack.callback(instance.close)

    def _reset_instance(self, copy: int, index: int) -> Values:
        instance, parameters = self._instances[copy, index], None
        if self.redraws or (copy, index) not in self._made:
            parameters = {name: drawn.one(copy, index) for name, drawn in self._parameters.items()}
        init_state = {key: drawn.one(copy, index) for key, drawn in self._init_state.items()}
        start = self.episodes.starts["start"].item(copy)
        outputs = instance.reset(parameters, start, self._seeds.item(copy), init_state)
        self._made.add((copy, index))
        if init_state:
            self.factory.asked |= instance.asked_keys()
        return outputs

    def _run(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        if self._threads:
            return self._threads.run(calls, self._count_call)
        results = []
        for call in calls:
            results.append(call())
            self.calls += 1
        return results

    def _count_call(self) -> None:
        self.calls += 1


class ScalarRunner(_PlainRunner):
    """One instance in one copy, whose values need no sorting out."""

    def __init__(self, factory: ModelFactory, episodes: RunningEpisodes, warn: Warn) -> None:
        super().__init__(factory, episodes, warn)
        self._instance, self._microseconds = self._instances[0, 0], self.plan.tick_microseconds
        self._leads = self.factory.leads

    def step(self, inputs: Values, tick: int, mask: Mask | None = None) -> Values:
        outputs = self._instance.step(inputs, tick * self._microseconds / 1e6)
        if len(outputs) > len(self._known_outputs):
            self._warn_of_undeclared(outputs)
        return self._as_columns(outputs) if self._leads else outputs

    def _reset(self, mask: Mask | None) -> Values:
        return self._as_columns(dict(self._reset_instance(0, 0)))

    def _as_columns(self, outputs: Values) -> Values:
        for key in self._leads:
            outputs[key] = np.asarray(outputs[key]).reshape(-1, 1, 1)
        return outputs


class PerInstanceRunner(_PlainRunner):
    """Many objects: each gets its own inputs, and their outputs are gathered in arrays."""

    def __init__(self, factory: ModelFactory, episodes: RunningEpisodes, warn: Warn) -> None:
        super().__init__(factory, episodes, warn)
        ports = self.federate.outputs
        self._values = {key: np.zeros(self.shape, float if ports[key].is_number else object) for key in ports}
        self._values |= {key: np.zeros((len(lead), *self.shape)) for key, lead in self.factory.leads.items()}
        self._values |= {key: np.zeros(self.shape) for key in factory.past_values}
        if self.federate.sleeps:
            self._values[STEPS] = np.zeros(self.shape)

    def step(self, inputs: Values, tick: int, mask: Mask | None = None) -> Values:
        due = self._steps_due(inputs, tick, mask)
        self._run([partial(self._in_copy, each[0][0], self._step_one, *each) for each in due])
        return self._values

    def _steps_due(self, inputs: Values, tick: int, mask: Mask | None) -> list[tuple[Place, Values, float]]:
        """For each object that takes this step, its inputs and the seconds since its episode began."""
        by_place = [(key, self._by_place(value)) for key, value in inputs.items()]
        episodes, earliest_end = self.episodes, tick - self.factory.wiring.steps_at_end
        steps = []
        for place in self._instances:
            copy, index = place
            if episodes.ends.item(copy) > earliest_end and (mask is None or mask.item(copy)):
                own = {key: values[copy][index] for key, values in by_place}
                steps.append((place, own, self.plan.seconds(tick - episodes.origins.item(copy))))
        return steps

    def _in_copy(self, copy: int, call: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return call(*arguments)
        except BaseException:
            self.failed_copies.add(copy)
            raise

    def _step_one(self, place: Place, inputs: Values, elapsed: float) -> None:
        outputs = self._instances[place].step(inputs, elapsed)
        if len(outputs) > len(self._known_outputs):
            self._warn_of_undeclared(outputs)
        for key in self._values:
            if key in outputs:
                self._put(key, place, outputs[key])
            elif key not in self.factory.past_values:
                raise missing_output(key, f"instance {place[1]}")

    def _reset(self, mask: Mask | None) -> Values:
        places = [place for place in self._instances if mask is None or mask.item(place[0])]
        initial = self._run([partial(self._in_copy, each[0], self._reset_instance, *each) for each in places])
        for place, outputs in zip(places, initial, strict=True):
            for key, values in self._values.items():
                value = outputs.get(key)
                self._put(key, place, ABSENT if value is None and values.dtype != object else value)
        return dict(self._values)

    def _by_place(self, given: InputValue) -> NDArray[Any] | list[list[InputValue]]:
        value = np.asarray(given)
        shape = self.shape + value.shape[2:]
        spread = value if value.shape == shape else np.broadcast_to(value, shape)
        return spread.copy() if value.ndim == 3 else spread.tolist()

    def _put(self, key: str, place: Place, value: Any) -> None:
        values = self._values[key]
        if (type(value) is float and values.ndim == 2) or values.dtype == object:
            values[place] = value
            return
        try:
            np.copyto(values[(..., *place)], value)
        except (TypeError, ValueError):
            raise ModelFault(
                f"instance {place[1]} gave {value!r} for '{key}', which takes a number"
            ) from None


class _CallThreads:
    """For objects that wait for a process: one thread for each core, which never holds up Python's exit."""

    def __init__(self, most_calls: int) -> None:
        self._calls: SimpleQueue[tuple[int, Callable[[], Any]] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
        self._count = min(most_calls, usable_cores())
        for _ in range(self._count):
            threading.Thread(target=self._work, name="cosimgym model", daemon=True).start()

    def run(self, calls: Sequence[Callable[[], Result]], on_return: Callable[[], None]) -> list[Result]:
        """The results in the order of the calls. If some raise, the first one's error is raised."""
        for numbered in enumerate(calls):
            self._calls.put(numbered)
        finished: list[tuple[int, Result, BaseException | None]] = []
        while len(finished) < len(calls):
            try:
                finished.append(self._results.get(True, POLL_INTERVAL))
            except Empty:
                continue
            on_return()
        finished.sort(key=lambda each: each[0])
        errors = [error for _, _, error in finished if error]
        if errors:
            raise errors[0]
        return [result for _, result, _ in finished]

    def close(self) -> None:
        """Calls that have not begun are dropped."""
        count, self._count = self._count, 0
        for _ in range(count):
            self._calls.put(None)

    def _work(self) -> None:
        while (numbered := self._calls.get()) and self._count:
            number, call = numbered
            try:
                self._results.put((number, call(), None))
            except BaseException as error:
                self._results.put((number, None, error))
