"""Checks the arguments of `gym.make_vec`, and chooses the form of the vector env."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from gymnasium.vector import AutoresetMode

from cosimgym_env.env.recorder import Folder, RowSink, new_recording, topics_to_record
from cosimgym_env.env.single import check_render_mode
from cosimgym_env.env.vector.base import CosimVectorEnv, VectorSettings
from cosimgym_env.env.vector.batched import BatchedVectorEnv
from cosimgym_env.env.vector.split import SplitVectorEnv
from cosimgym_env.env.workers.group import check_workers
from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.scenario.load import ScenarioLike

logger = logging.getLogger("cosimgym_env")


def make_vector_env(
    num_envs: int = 1,
    scenario: ScenarioLike | CompiledScenario = "house",
    overrides: Mapping[str, Any] | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    render_mode: str | None = None,
    record: Folder | None = None,
    record_topics: Sequence[str] | None = None,
    workers: int | None = None,
    cluster: Any = None,
    max_episode_steps: int | None = None,
) -> CosimVectorEnv:
    """Make a vector env. `gym.make_vec("CosimGym-v0", ...)` calls this function.

    The copies share one federation where they can. Otherwise each gets its own, which is slower, and the
    logger `cosimgym_env` gives the reason at the level INFO.

    Args:
        num_envs: The number of copies.
        scenario: A path, the name of a bundled scenario, or a dict.
        overrides: Maps dotted paths in the scenario to the values that replace them.
        autoreset_mode: `NextStep`, `SameStep` or `Disabled`. See `CosimVectorEnv.step`.
        render_mode: `rgb_array`, or None. With a render mode, each copy gets a federation of its own.
        record: A folder for Parquet files, with a row for each step of each copy.
        record_topics: The topics to record. By default, they are those that the agent reads.
        workers: The number of processes among which the copies are divided. By default there are none.
        cluster: Where the workers run: the address of a Dask scheduler, a Dask cluster or a `Client`.
            By default they run on this machine.
        max_episode_steps: Truncates the episodes that the scenario makes longer.

    Returns:
        The env. The scenario is checked and planned, but no federation or worker has started.

    Raises:
        ScenarioError: The scenario is not valid, has no agent, or is too large for that many copies.
        CosimError: Another argument is not valid.
    """
    modes = {name: mode for mode in AutoresetMode for name in (mode, mode.value)}
    if autoreset_mode not in modes:
        raise CosimError(
            f"Unknown autoreset_mode. {suggest(autoreset_mode, [mode.value for mode in AutoresetMode])}"
        )
    check_render_mode(render_mode)
    _check_count("num_envs", num_envs)
    if max_episode_steps is not None:
        _check_count("max_episode_steps", max_episode_steps)
    compiled = build(scenario, overrides, topics_to_record(record, record_topics))
    plan = compiled.plan
    settings = VectorSettings(compiled, modes[autoreset_mode], render_mode, max_episode_steps)
    recording = new_recording(record, plan, has_copies=True) if plan.agent and record is not None else None
    if workers is None and cluster is None:
        return _make_in_this_process(settings, num_envs, recording)
    check_workers(workers, cluster, plan)
    return SplitVectorEnv(_make_in_this_process, settings, num_envs, recording, workers, cluster)


def _make_in_this_process(
    settings: VectorSettings, num_envs: int, recording: RowSink | None
) -> CosimVectorEnv:
    plan, reason = settings.compiled.plan, settings.why_separate
    if not reason or num_envs == 1:
        return BatchedVectorEnv(settings, num_envs, recording)
    if plan.broker.port and any(each.placement != "inprocess" for each in plan.federates.values()):
        raise CosimError(
            f"Each copy needs a federation of its own, because {reason}, but broker.port allows only "
            "one. Use one copy, or remove broker.port."
        )
    logger.info("Each of the %d copies gets a federation of its own, because %s.", num_envs, reason)
    return SplitVectorEnv(BatchedVectorEnv, settings, num_envs, recording)


def _check_count(name: str, value: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise CosimError(f"{name} is {value!r}, but must be at least 1, and a whole number.")
