"""The surrogates of a scenario's federates: their data, their fit, and the scenario that runs on them."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.env.engine import Engine
from cosimgym_env.errors import CosimError, NoConstraints, NoProgramme
from cosimgym_env.fitting.data import Segment
from cosimgym_env.fitting.held_out import HeldOut
from cosimgym_env.fitting.selection import fit_segments
from cosimgym_env.fitting.task import surrogate_period
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.model_api.base import states_constraints
from cosimgym_env.models.surrogate.fit import Fit, why_poor
from cosimgym_env.models.surrogate.model import Surrogate
from cosimgym_env.optimisation.forecasts import planning_horizon
from cosimgym_env.optimisation.planner import Planner
from cosimgym_env.optimisation.scope import (
    check_links_and_terms,
    find_scope,
    is_grid,
    is_out_of_reach,
    rewarded_outputs,
)
from cosimgym_env.optimisation.surrogates import observed_sources, planned_on
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.cache import Cache
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.episodes import may_run_longer, windows
from cosimgym_env.plan.forecasts import depends_on_actions
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers, most_copies
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.excitation import Excitation, training_episodes
from cosimgym_env.rollout.independence import IndependenceCheck, advice_on_sharing
from cosimgym_env.rollout.measurements import Measurements, fed_inputs, with_measurements

logger = logging.getLogger("cosimgym_env")

#: The segments of each federate.
Data = dict[str, list[Segment]]

_HORIZONS = 60
_LEAST_EPISODES, _PAIRS = 12, 3
#: The keys of a federate that say how it is linked, and not what it simulates.
_LINKING = {"n_instances", "startup_sync", "timing_configs"}
_OF_A_LINK = {
    *("key", "targets", "causality", "tolerance", "max_iterations", "multi_input_handling"),
    *("aggregate", "scale", "delay", "loss", "noise"),
}


def surrogates_of(
    compiled: CompiledScenario,
    names: Collection[str] | None = None,
    *,
    further: Collection[str] = (),
    seed: int = 0,
    cache: Cache | None = None,
) -> dict[str, Fit]:
    """The surrogates of those federates, from the cache or else from `excite`.

    Without `names`, they are those that an MPC needs and the `further` ones, and this raises `NoProgramme` if
    even they give no programme. Check `Fit.why_not_to_plan_on` before you trust one.
    """
    plan, data = compiled.plan, Data()
    assert plan.agent
    rewarded = [name for name in rewarded_outputs(plan) if not plan.federates[name].is_source]
    wanted = [name for name in rewarded if is_out_of_reach(compiled, name)] if names is None else list(names)
    wanted += [name for name in further if name not in wanted]
    # One excitation serves all that may turn out to need a surrogate.
    doubtful = wanted + [
        name
        for name in (rewarded if names is None else ())
        if name not in wanted
        and depends_on_actions(plan, name)
        and not (states_constraints(compiled.models[name]) or is_grid(compiled, name))
    ]
    fits: dict[str, Fit] = {}
    if names is None:
        check_links_and_terms(compiled, takes_functions=bool(doubtful))
    while True:
        for name in (each for each in wanted if each not in fits):
            store = cache or Cache(is_used=True)
            key = store.key(compiled, "surrogate", name, seed, plan.agent.train, _horizon(compiled))
            if (text := store.read(key)) is None:
                logger.info("Fitting a surrogate of %s.", name)
                data = data or excite(compiled, doubtful, seed)
                store.write(key, text := fit_surrogate(compiled, name, data[name])[0].to_json())
            fits[name] = Fit.from_json(text)
        try:
            if names is None:
                _try_programme(compiled, fits, [name for name in doubtful if name not in fits])
            return fits
        except NoConstraints as error:
            wanted.append(error.federate)


def surrogates_to_plan_on(
    compiled: CompiledScenario, further: Collection[str] = (), *, cache: Cache | None = None
) -> dict[str, Fit]:
    """Those that an MPC needs, and `further` ones. Raises `NoProgramme` unless all are good enough."""
    try:
        fits = surrogates_of(compiled, further=further, cache=cache)
    except NoProgramme:
        raise
    except CosimError as error:
        raise NoProgramme(f"it needs a surrogate, which could not be fitted: {error}") from error
    if reason := why_poor(fits):
        raise NoProgramme(reason)
    return fits


def federates_that_may_share(compiled: CompiledScenario) -> list[str]:
    """Where copies affect each other, an MPC's own objects of these would change the env. Surrogates do not.

    Raises `CosimError` if the cause may be code for which there is no surrogate.
    """
    plan, suspects = compiled.plan, advice_on_sharing(compiled)
    if any(name not in plan.federates or plan.federates[name].is_source for name in suspects):
        raise CosimError("copies of the models affect each other, so the MPC's planning would change the env")
    return [name for name in suspects if name in rewarded_outputs(plan)]


def fit_surrogate(compiled: CompiledScenario, name: str, segments: Sequence[Segment]) -> tuple[Fit, HeldOut]:
    """That federate's surrogate, and its predictions for the held-out days. To refit, add segments."""
    return fit_segments(compiled.plan, name, segments, _horizon(compiled))


def excite(
    compiled: CompiledScenario, names: Collection[str], seed: int = 0, batched: bool | None = None
) -> Data:
    """Run training days under random actions, and measure those federates.

    Unless `batched` is given, it checks whether the episodes may run side by side.
    """
    plan = compiled.plan
    assert plan.agent
    period = plan.seconds(plan.federates[AGENT].period)
    horizon, own = round(_horizon(compiled) / period), _own_length(compiled)
    room = max((end - start for start, end in plan.agent.train), default=0) / period
    room -= plan.agent.warmup + plan.agent.lookahead / plan.federates[AGENT].period
    length = max(min(3 * horizon, int(room) // 2) if may_run_longer(plan) else 0, min(own, 5 * horizon))
    # The guard would keep the data from the limits, and may itself need these surrogates.
    watched = [replace(each, is_enforced=False) for each in plan.agent.constraints]
    compiled = replace(compiled, plan=replace(plan, agent=replace(plan.agent, constraints=watched)))
    compiled = compiled.with_length(length)
    episodes = training_episodes(
        compiled.plan, max(ceil(_HORIZONS * horizon / length), _LEAST_EPISODES), seed
    )
    excitation = Excitation(compiled.plan, horizon, seed)
    chosen = range(len(episodes) // (2 * _PAIRS), len(episodes), ceil(len(episodes) / _PAIRS))
    # Short episodes in pairs show which outputs the actions affect, and in which direction.
    twice = [
        episodes[each] | {"seed": episodes[each]["seed"] + len(episodes)} for each in chosen for _ in range(2)
    ]
    short = compiled.with_length(min(length, horizon))
    if batched is None:
        batched = most_copies(compiled) > 1 and IndependenceCheck(short, episodes).problem is None
    first = measure(short, names, excitation.policy(), twice, batched=batched)
    excitation.learn([(each, each + 1) for each in range(0, len(twice), 2)])
    rest = measure(compiled, names, excitation.policy(), episodes, batched=batched)
    return {name: rest[name] + first[name] for name in names}


def measure(
    compiled: CompiledScenario,
    names: Collection[str],
    policy: BatchPolicy,
    episodes: Sequence[ResetArguments],
    *,
    batched: bool = True,
) -> Data:
    """Run those episodes under a policy, and give a segment of each for each of those federates.

    They must not be `batched` if copies of the scenario affect each other.
    """
    for name in names:
        fed_inputs(compiled.plan.federates[name])
    running: list[tuple[Measurements, EpisodeNumbers, FloatArray, NDArray[np.int_]]] = []

    def begin(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
        act, measurements, ends = (
            policy(engine, numbers),
            Measurements(engine, names),
            np.zeros(len(numbers), int),
        )
        running.append((measurements, numbers, engine.time.timestamps(), ends))

        def measure_and_act(live: Mask) -> ArrayLike:
            measurements.update()
            ends[live] = measurements.tick
            return act(live)

        return measure_and_act

    with closing(Rollouts(with_measurements(compiled, names), batched=batched)) as rollouts:
        rollouts.returns(episodes, begin)
    plan, data = compiled.plan, Data({name: [] for name in names})
    for measurements, numbers, starts, ends in running:
        for name in names:
            federate, period = plan.federates[name], surrogate_period(plan, name)
            first = measurements.first + (federate.first_tick - measurements.first) % period
            ticks = np.arange(first, measurements.tick - period + 1, period)
            inputs, outputs = measurements.inputs(name, ticks), measurements.outputs(name, ticks, period)
            initial = measurements.outputs(name, np.array([first - 1]), 1)
            for copy, end in enumerate(ends):
                if steps := np.count_nonzero(ticks + period <= end):
                    data[name].append(
                        Segment(
                            starts[copy] + plan.seconds(first - measurements.first),
                            {key: each[:steps, copy] for key, each in inputs.items()},
                            {key: each[:steps, copy] for key, each in outputs.items()},
                            {key: each[0, copy] for key, each in initial.items()},
                            episodes[numbers[copy]]["seed"],
                        )
                    )
    return data


def with_surrogates(
    compiled: CompiledScenario, fits: Mapping[str, Fit], uncertainty: float = 0.0
) -> CompiledScenario:
    """The scenario with those federates replaced. Its episodes and its recorded topics stay the same.

    It can run beside the real one, since it has a broker of its own.
    """
    loaded, agent = compiled.loaded, compiled.plan.agent
    assert agent
    federates = dict(loaded.data["federate_configs"])
    for name, fit in fits.items():
        config = loaded.scenario.federate_configs[name]
        federates[name] = config.model_dump(include=_LINKING, exclude_unset=True) | {
            "model": Surrogate,
            "parameters": {"fit": fit, "uncertainty": uncertainty, "reads_sources": True},
            "placement": "inprocess",
            "init_state": {
                key: each for key, each in config.init_state.items() if key in fit.inputs | fit.outputs
            },
            "subscribes": [
                each.model_dump(include=_OF_A_LINK, exclude_unset=True)
                for each in config.subscribes
                if each.targets
            ]
            + [
                {"key": key, "targets": [link.topic], "aggregate": "last"}
                for key, link in observed_sources(compiled.plan, name).items()
                if key in fit.sources
            ],
        }
    data = loaded.data | {"name": loaded.name, "folder": str(loaded.folder), "federate_configs": federates}
    data.pop("broker", None)
    replaced = build(data, None, list(agent.recorded), per_agent=agent.per_agent)
    assert replaced.plan.agent
    episodes = replace(
        replaced.plan.agent, length=agent.length, reset=agent.reset, train=agent.train, test=agent.test
    )
    return replace(replaced, plan=replace(replaced.plan, agent=episodes))


def _try_programme(compiled: CompiledScenario, fits: Mapping[str, Fit], doubtful: Collection[str]) -> None:
    """Raises `NoConstraints` for the first of the `doubtful` federates that proves not to be linear."""
    plan = compiled.plan
    if doubtful:
        horizon = planning_horizon(plan, _horizon(compiled))
        functions = dict.fromkeys(compiled.functions, lambda numbers, time: 0.0)
        with closing(Planner(compiled, 1, horizon, fits, functions)) as planner:
            planner.try_start(min(windows(plan), default=[plan.start])[0])
    find_scope(planned_on(compiled, fits), takes_functions=bool(fits))


def _own_length(compiled: CompiledScenario) -> int:
    """The steps of an episode as the scenario gives them, whatever an evaluation has made of them."""
    plan, settings = compiled.plan, compiled.loaded.scenario.agent_settings
    if not (plan.agent and settings and plan.agent.actions):
        raise CosimError(
            f"'{plan.name}' has no agent with actions, so nothing shows how its federates respond."
        )
    return settings.episode.length or plan.agent.rolling_window


def _horizon(compiled: CompiledScenario) -> float:
    """In seconds: as far as the MPC plans, within an episode."""
    plan = compiled.plan
    steps = _own_length(compiled)
    ticks = planning_horizon(plan, compiled.loaded.scenario.evaluation.mpc.horizon).length
    return float(plan.seconds(min(ticks, steps * plan.federates[AGENT].period)))
