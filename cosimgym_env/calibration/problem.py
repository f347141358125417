"""What is compared and what is unknown, and the simulated samples for any guess at the unknowns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import ceil, lcm

import numpy as np

from cosimgym_env.calibration.gaps import Gap, WithGapValues, long_gaps
from cosimgym_env.calibration.replay import Pair, Replay, Topic, upstream
from cosimgym_env.calibration.rows import is_file, rows_of
from cosimgym_env.calibration.runs import Outputs, is_vectorised, run_all, step_edges
from cosimgym_env.calibration.samples import Samples, samples_of
from cosimgym_env.calibration.switches import check_switches
from cosimgym_env.calibration.unknowns import Parameter, Range, as_overrides
from cosimgym_env.datafiles.timeline import TOLERANCE
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan import units
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import Value
from cosimgym_env.results.states import is_state

#: Each gap that is estimated is one more simulation for every Jacobian, unless the models are vectorised.
_MOST_GAPS, _MOST_GAPS_IF_VECTORISED = 15, 60
#: How far an initial state may be from the first guess, at least, if its port's bounds allow it.
_STATE_MARGIN = 20.0
#: A position in a state's range at which no model starts by itself.
_PROBE = 0.4321


class Problem:
    """The unknowns are the `parameters`, then the initial `states`, then the inputs in the `gaps`.

    `times`, `measured` and `series` have an entry for each sample of each of `samples`, in that order.
    """

    def __init__(
        self, replay: Replay, parameters: list[Parameter], states: Collection[Topic], warmup: float
    ) -> None:
        self.parameters, self._replay = parameters, replay
        self._topics = list(dict.fromkeys(pair.simulated for pair in replay.pairs))
        first = self._planned([each.range.at(each.range.start_position) for each in parameters])
        self.plan, self.is_vectorised = first.plan, is_vectorised(first)
        #: The errors of the guesses that could not be simulated.
        self.failures: list[CosimError] = []

        check_switches(replay)
        gaps = self._gaps_by_pair(first)
        self.start = self._first_time(gaps)
        self.samples = [self._samples(pair, gaps[pair], states, warmup) for pair in replay.pairs]
        self.times = np.concatenate([each.ends for each in self.samples])
        self.measured = np.concatenate([each.values for each in self.samples])
        self.series = np.repeat(np.arange(len(self.samples)), [len(each.values) for each in self.samples])

        acting = {
            gap
            for each in self.samples
            for gap in gaps[each.pair]
            if self.start < gap.end and gap.begin < each.ends[-1] and gap.low < gap.high
        }
        longest_first = sorted(acting, key=lambda gap: (gap.begin - gap.end, gap))
        most = _MOST_GAPS_IF_VECTORISED if self.is_vectorised else _MOST_GAPS
        self.gaps, self.filled_gaps = longest_first[:most], longest_first[most:]
        self.states = self._initial_states(first)
        self.ranges = [
            *(each.range for each in parameters),
            *self.states.values(),
            *(Range(gap.low, gap.high, gap.mean) for gap in self.gaps),
        ]

    def simulate(self, guesses: FloatArray, wanted: Mask) -> FloatArray:
        """The wanted samples for each row of positions. A guess that fails gives NaN."""
        ticks = self._ticks(self.times[wanted].max())
        count, planned, variants = len(self.parameters), {}, {}
        for row, positions in enumerate(guesses):
            values = tuple(each.at(position) for each, position in zip(self.ranges, positions, strict=True))
            try:
                if values[:count] not in planned:
                    planned[values[:count]] = self._planned(values[:count])
            except CosimError as error:
                self.failures.append(error)
                continue
            states = dict(zip(self.states, values[count:], strict=False))
            in_gaps = values[count + len(states) :]
            variants[row] = self._with_gaps(_with_states(planned[values[:count]], states), in_gaps)
        simulated = np.full((len(guesses), wanted.sum()), np.nan)
        results = run_all(list(variants.values()), self._topics, self.start, ticks)
        for row, outputs in zip(variants, results, strict=True):
            if isinstance(outputs, CosimError):
                self.failures.append(outputs)
            elif np.isfinite(found := self._sampled(outputs, ticks)[wanted]).all():
                simulated[row] = found
            else:
                self.failures.append(CosimError("A matched topic was not a finite number."))
        return simulated

    def _sampled(self, outputs: Outputs, ticks: int) -> FloatArray:
        return np.concatenate(
            [
                each.simulated(self._edges(each.pair.simulated, ticks), outputs[each.pair.simulated])
                for each in self.samples
            ]
        )

    def _planned(self, values: Sequence[float]) -> CompiledScenario:
        return self._replay.compiled(as_overrides(self.parameters, values), self._topics)

    def _ticks(self, end: float) -> int:
        return ceil((end - self.start - TOLERANCE) / self.plan.seconds(1))

    def _edges(self, topic: Topic, ticks: int) -> FloatArray:
        return step_edges(self.plan, topic.federate, self.start, ticks)

    def _gaps_by_pair(self, compiled: CompiledScenario) -> dict[Pair, list[Gap]]:
        inputs = {pair: sorted(upstream(self.plan, [pair.simulated])) for pair in self._replay.pairs}
        gaps = {}
        for topic in {topic for topics in inputs.values() for topic in topics if is_file(compiled, topic)}:
            period = self.plan.seconds(self.plan.federates[topic.federate].period)
            gaps[topic] = long_gaps(topic, rows_of(self._replay, topic), period)
        return {pair: [gap for topic in inputs[pair] for gap in gaps.get(topic, ())] for pair in inputs}

    def _first_time(self, gaps: dict[Pair, list[Gap]]) -> float:
        """The first time at which all federates step, and all inputs of some matched topic are logged."""
        plan, firsts = self.plan, []
        for own in gaps.values():
            first = plan.start
            for gap in sorted(own, key=lambda gap: gap.begin):
                first = max(first, gap.end) if gap.begin <= first + TOLERANCE else first
            firsts.append(first)
        cycle: float = plan.seconds(lcm(*(each.period for each in plan.federates.values())))
        return plan.start + ceil((min(firsts) - plan.start - TOLERANCE) / cycle) * cycle

    def _samples(self, pair: Pair, gaps: list[Gap], states: Collection[Topic], warmup: float) -> Samples:
        simulated, measured = (self._replay.whole.plan.federates[each.federate] for each in pair[1:])
        rows = rows_of(self._replay, pair.measured)
        if rows.is_repeated:
            raise CosimError(f"{pair.measured} has `repeat`, but a repeated row was not measured. Remove it.")
        try:
            scale, offset = units.conversion(
                measured.outputs[pair.measured.port].units, simulated.outputs[pair.simulated.port].units
            )
        except CosimError as error:
            raise CosimError(f"{pair.measured} is matched with {pair.simulated}: {error}") from None
        samples = samples_of(
            pair,
            replace(rows, values=rows.values * scale + offset),
            self._edges(pair.simulated, max(self._ticks(self.plan.end), simulated.first_tick + 1)),
            pair.simulated in states or is_state(simulated, pair.simulated.port),
        )
        counts = (samples.begins >= self.start + warmup) & (samples.ends <= self.plan.end + TOLERANCE)
        for gap in gaps:
            counts &= (samples.ends <= gap.begin) | (
                samples.begins >= gap.end + samples.are_instants * TOLERANCE
            )
        if not counts.any():
            raise CosimError(
                f"{pair.measured} has no measurement to compare with {pair.simulated}. One counts if it lies "
                "between start_time and end_time, after the warm-up, and outside the long gaps of the inputs."
            )
        return samples.only(counts)

    def _initial_states(self, compiled: CompiledScenario) -> dict[Topic, Range]:
        """The states that a model lets `init_state` set, unless they are among the parameters."""
        keys = {each.key for each in self.parameters}
        topics = [
            Topic(name, instance, key)
            for name, federate in self.plan.federates.items()
            for key, port in federate.outputs.items()
            if is_state(federate, key) and not federate.foreign
            if port.type == "double" and f"federate_configs.{name}.init_state.{key}" not in keys
            for instance in range(federate.n_instances)
        ]
        ticks = max(each.first_tick + 1 for each in self.plan.federates.values())

        def first_steps(*guesses: dict[Topic, float]) -> list[dict[Topic, float]]:
            """A guess that a model refuses gives nothing."""
            results = run_all([_with_states(compiled, each) for each in guesses], topics, self.start, ticks)
            found = [{} if isinstance(each, CosimError) else each for each in results]
            return [{key: steps[0] for key, steps in each.items() if np.isfinite(steps[0])} for each in found]

        plain = first_steps({})[0] if topics else {}
        probes = [
            {each: self._range(each, plain[each]).at(_PROBE) for each in topics if each[::2] == port}
            for port in dict.fromkeys(each[::2] for each in topics)
            if all(each in plain for each in topics if each[::2] == port)
        ]
        settable = [
            topic
            for probe, found in zip(probes, first_steps(*probes), strict=True)
            if any(found.get(each, plain[each]) != plain[each] for each in probe)
            for topic in probe
        ]
        measured = {each.pair.simulated: float(np.median(each.values[:3])) for each in self.samples}
        ports = {each[::2] for each in measured}
        guess = {each: measured.get(each, plain[each]) for each in settable if each[::2] in ports}
        # A hidden state often starts from a measured one, as the mass of a building does from its air.
        following = first_steps(guess)[0] if guess else {}
        return {each: self._range(each, (plain | following | guess)[each]) for each in settable}

    def _range(self, topic: Topic, guess: float) -> Range:
        port = self.plan.federates[topic.federate].outputs[topic.port]
        low, high = -np.inf if port.low is None else port.low, np.inf if port.high is None else port.high
        guess, margin = float(np.clip(guess, low, high)), max(abs(guess), _STATE_MARGIN)
        return Range(max(guess - margin, low), min(guess + margin, high), guess)

    def _with_gaps(self, compiled: CompiledScenario, values: Sequence[float]) -> CompiledScenario:
        federates, models = dict(compiled.plan.federates), dict(compiled.models)
        for name in {gap.topic.federate for gap in self.gaps}:
            own = [
                (gap.topic.port, gap.topic.instance, gap.begin, gap.end, value)
                for gap, value in zip(self.gaps, values, strict=True)
                if gap.topic.federate == name
            ]
            parameters = {**federates[name].parameters, "gap_values": Value(own)}
            federates[name] = replace(federates[name], parameters=parameters, placement="inprocess")
            models[name] = WithGapValues
        return replace(compiled, plan=replace(compiled.plan, federates=federates), models=models)


def _with_states(compiled: CompiledScenario, states: dict[Topic, float]) -> CompiledScenario:
    """`states` has all instances of a port, or none."""
    federates = dict(compiled.plan.federates)
    for name, key in dict.fromkeys(topic[::2] for topic in states):
        federate = federates[name]
        values = [float(states[Topic(name, instance, key)]) for instance in range(federate.n_instances)]
        federates[name] = replace(
            federate, init_state={**federate.init_state, key: Value(values, "per_instance")}
        )
    return replace(compiled, plan=replace(compiled.plan, federates=federates))
