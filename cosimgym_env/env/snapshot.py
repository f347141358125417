"""The whole state of an engine between two steps: taking it, restoring it, and copying an engine by it."""

import copyreg
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cosimgym_env.env.action_log import History
from cosimgym_env.env.engine import Engine, EngineState, ResetNeeded
from cosimgym_env.env.schedule import ScheduleState, restore_seeds
from cosimgym_env.errors import CosimError
from cosimgym_env.federation.federate import SavedFederate
from cosimgym_env.model_api.arrays import Mask, Seeds
from cosimgym_env.model_api.saved_state import CannotSave
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.runners.episodes import EpisodeStarts
from cosimgym_env.runners.values import LinkValue

_TOLERANCE = 1e-7  # relative and absolute; a batch rounds differently from a single env


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The state of an env between two steps: what `snapshot` gives and `restore` takes.

    It holds the models' states, the values on their way, the observations' histories, the reward terms, the
    random draws and the time. It never changes, so it can be restored any number of times, in any env with
    the same scenario and overrides. A single env's snapshot also fits a vector env, in which every copy
    goes on from it.

    It can be pickled, but only for the same installation: it is not a format for storage.

    Attributes:
        scenario: The name of the scenario.
        copies: The number of env copies that it holds.
    """

    scenario: str
    copies: int
    fingerprint: str = field(repr=False)
    #: The copies whose episode has ended.
    has_ended: Mask = field(repr=False)
    episodes: EpisodeStarts = field(repr=False)
    tick: int = field(repr=False)
    engine_state: EngineState = field(repr=False)
    #: None if a federate cannot give its state. The recorded topics decide which values it holds.
    federation_state: dict[str, SavedFederate] | None = field(repr=False)
    recorded_topics: Sequence[str] = field(repr=False)
    #: For a replay: the way here, and the values that the agent must then read.
    history: History | None = field(repr=False)
    agent_inputs: dict[str, LinkValue] = field(repr=False)


def take_snapshot(engine: Engine, has_ended: Mask) -> Snapshot:
    federation = engine.federation
    if federation is None or not engine.is_running:
        raise ResetNeeded(
            "There is nothing to take a snapshot of, since no episode is under way. Call reset()."
        )
    try:
        federation_state, refusal = federation.get_state() if engine.can_save_state else None, None
    except CannotSave as error:
        federation_state, refusal = None, error
    # A single env's state may not fit a vector env, which then replays it.
    history = engine.log.get() if engine.log and (engine.copies == 1 or federation_state is None) else None
    if federation_state is None and history is None:
        raise CosimError(
            f"{refusal}. Implement get_state and set_state, or set `can_save_state = False` "
            "on the model's class, so that a vector env keeps the actions to replay."
        )
    return Snapshot(
        scenario=engine.plan.name,
        copies=engine.copies,
        fingerprint=engine.fingerprint,
        has_ended=has_ended.copy(),
        episodes=federation.io.episodes.starts.copy(),
        tick=federation.tick,
        engine_state=engine.get_state(),
        federation_state=federation_state,
        recorded_topics=_recorded_topics(engine),
        history=history,
        agent_inputs=_agent_inputs(engine) if history else {},
    )


def restore_snapshot(engine: Engine, snapshot: Snapshot, seeds: Sequence[int] | None = None) -> Mask:
    """Later draws come from the `seeds`, one for each copy. Gives the copies whose episode has ended."""
    check_fits(snapshot, engine.fingerprint, engine.copies)
    later_seeds = None if seeds is None else restore_seeds(seeds)
    engine.interrupt()
    try:
        _set_state(engine, snapshot, later_seeds)
    except CannotSave as refusal:
        _replay(engine, snapshot, refusal)
        if engine.federation and later_seeds is not None:
            engine.federation.reseed(later_seeds)
    engine.set_state(snapshot.engine_state)
    if later_seeds is not None:
        engine.schedule.reseed(later_seeds)
        if engine.log:
            engine.log.reseed(later_seeds)
    return np.full(engine.copies, snapshot.has_ended)


def check_fits(snapshot: object, fingerprint: str, copies: int) -> None:
    """Refuse what an env with that fingerprint and that many copies cannot restore."""
    if not isinstance(snapshot, Snapshot):
        raise CosimError(
            f"restore takes what this kind of env's snapshot() gave, not a {type(snapshot).__name__}."
        )
    if snapshot.fingerprint != fingerprint:
        raise CosimError(
            f"The snapshot is of another scenario ('{snapshot.scenario}'), or has other overrides. "
            "Restore it in an env that was made from the same scenario."
        )
    if snapshot.copies not in (1, copies):
        raise CosimError(
            f"The snapshot holds {snapshot.copies} copies, but this env has {copies}. "
            "Restore it in an env with as many, or take the snapshot from a single env."
        )


def _set_state(engine: Engine, snapshot: Snapshot, seeds: Seeds | None) -> None:
    """Give each federate its state, or raise `CannotSave`."""
    if snapshot.federation_state is None or not engine.can_save_state:
        raise CannotSave("a federate here cannot take its state")
    if snapshot.recorded_topics != _recorded_topics(engine):
        raise CannotSave("this env records other topics")
    episodes = np.full(engine.copies, snapshot.episodes)
    if not (engine.federation and engine.federation.is_running(episodes)):
        engine.begin(episodes)
        engine.interrupt()
    assert engine.federation
    engine.federation.set_state(snapshot.federation_state, snapshot.tick, seeds)
    if engine.log:
        engine.log.set(snapshot.history if snapshot.copies == engine.copies else None)


def _replay(engine: Engine, snapshot: Snapshot, reason: CannotSave) -> None:
    if snapshot.history is None:
        raise CosimError(
            f"The snapshot cannot be restored, since {reason}. Make both envs with the same arguments."
        )
    for kind, values in snapshot.history.events(len(engine.actions.names)):
        values = np.full((engine.copies, *values.shape[1:]), values)
        if kind == "begin":
            engine.begin(values)
            engine.interrupt()
        elif kind == "step":
            engine.advance(engine.actions.publish_physical(values, engine.time.tick // engine.period))
        elif engine.federation and kind == "reseed":
            engine.federation.reseed(values)
            if engine.log:
                engine.log.reseed(values)
    _check_replay(engine, snapshot)


def _check_replay(engine: Engine, snapshot: Snapshot) -> None:
    for topic, replayed in _agent_inputs(engine).items():
        found, expected = np.broadcast_arrays(replayed, snapshot.agent_inputs.get(topic, replayed))
        differs = (
            found != expected
            if found.dtype.kind == "U"
            else ~np.isclose(found, expected, _TOLERANCE, _TOLERANCE, True)
        )
        if differs.any():
            raise CosimError(
                f"The snapshot cannot be restored: its episode was replayed, and {topic} is then "
                f"{found[differs][0]}, not {expected[differs][0]}. Every federate must give the same "
                "results for the same seed and actions. In a model, draw from episode.rng, or implement "
                "get_state and set_state."
            )


def _agent_inputs(engine: Engine) -> dict[str, LinkValue]:
    """What the agent reads now, apart from vectors of unknown length."""
    assert engine.federation
    values = {}
    for key, input_ in engine.federation.io.inputs.by_key.items():
        if input_.port.type != "vector" or input_.port.size:
            value = input_.readers[0].read(engine.federation.tick)
            values[key] = value if input_.port.is_number else np.array(np.asarray(value).tolist())
    return values


def _recorded_topics(engine: Engine) -> list[str]:
    return sorted(topic.topic for topic in engine.recorded.topics)


def _reduce(engine: Engine) -> tuple[Any, ...]:
    """An engine's copy has a federation of its own, which starts at once if the original's is running."""
    snapshot = take_snapshot(engine, np.zeros(engine.copies, bool)) if engine.is_running else None
    return _rebuild, (engine.compiled, engine.copies, engine.length, engine.schedule.get_state(), snapshot)


def _rebuild(
    compiled: CompiledScenario, copies: int, length: int, schedule: ScheduleState, snapshot: Snapshot | None
) -> Engine:
    engine = Engine(compiled, copies, length)
    engine.schedule.set_state(schedule)
    if snapshot:
        engine.fingerprint = snapshot.fingerprint  # an object among the parameters may have changed since
        restore_snapshot(engine, snapshot)
    return engine


copyreg.pickle(Engine, _reduce)
