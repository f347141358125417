"""Trains a study: one run for each of several seeds, in one folder."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.fingerprint import differences, fingerprints
from cosimgym_env.scenario.load import ScenarioLike, load
from cosimgym_env.scenario.reader import parse_yaml
from cosimgym_env.training.derivation import completed, derive
from cosimgym_env.training.preparation import Preparation
from cosimgym_env.training.runs import (
    Run,
    RunFinished,
    RunLocked,
    is_run,
    new_run,
    resolved,
    runs_in,
    surrogates_file,
)
from cosimgym_env.training.surrogates import Surrogates
from cosimgym_env.training.train import RESUMABLE, check_resumable, continue_run, for_algorithm

logger = logging.getLogger("cosimgym_env")

_SEED = "training.seed"


def train_seeds(
    scenario: ScenarioLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    seeds: Sequence[int],
    folder: str | os.PathLike[str],
    progress: bool = True,
) -> list[Run]:
    """Train a run for each seed, into `folder`/seed-N.

    The same call goes on with a study that was interrupted. Processes that make it at the same time share
    the seeds between them. Settings are derived once, so all runs have the same.

    Args:
        scenario: A bundled name, a path or a dict.
        overrides: Values by dotted key. They must not set `training.seed`.
        seeds: Two or more different whole numbers.
        folder: The study's folder, which `evaluate` takes as it takes a run.
        progress: Print which run is being trained, and its returns.

    Returns:
        The runs, in the order of `seeds`. One that another process is training may not have finished.

    Raises:
        CosimError: The folder holds a study with other settings.
    """
    from cosimgym_env.training.trainer import Trainer  # it imports PyTorch

    folder, overrides = Path(folder), dict(overrides or {})
    _check_seeds(seeds, overrides)
    if is_run(folder):
        raise CosimError(f"{folder} is a single run. Name another folder for the study.")
    overrides = for_algorithm(scenario, overrides)
    compiled = [build(scenario, overrides | {_SEED: int(seed)}) for seed in seeds]
    derived: dict[str, Any] = {}
    surrogates = None
    if not runs_in(folder):
        preparation = Preparation(compiled[0])
        derived = derive(compiled[0], progress, preparation)
        # Bad settings must leave no folder.
        with closing(Trainer(completed(compiled[0], derived), (), preparation)) as trainer:
            surrogates = trainer.surrogates
            folder.mkdir(parents=True, exist_ok=True)
    # Every run gets its folder at once, so that --resume knows the seeds.
    with require("filelock", "train").FileLock(folder / ".lock"):
        begun = runs_in(folder)
        derived = begun[0].derived if begun else derived  # all seeds have the same settings
        compiled = [completed(each, derived) for each in compiled]
        for run in begun:
            _check_same(run, compiled[0])
        runs = [_run_of(each, folder, derived, surrogates) for each in compiled]
    _train_each(runs, compiled, progress)
    return runs


def resume_seeds(folder: str | os.PathLike[str], overrides: Mapping[str, Any]) -> list[Run]:
    """Go on with each run of a study that has not finished."""
    check_resumable(overrides)
    runs = runs_in(folder)
    _train_each(runs, [build(run.scenario, overrides) for run in runs], progress=True)
    return runs


def _check_seeds(seeds: Any, overrides: Mapping[str, Any]) -> None:
    listed = list(seeds) if hasattr(seeds, "__len__") else []
    if len(set(listed)) < max(2, len(listed)) or not all(isinstance(each, Integral) for each in listed):
        raise CosimError(f"List two or more different seeds, such as 0, 1 and 2; these are {seeds!r}.")
    if _SEED in overrides:
        raise CosimError("Give either one seed or a list of seeds, not both.")


def _check_same(run: Run, compiled: CompiledScenario) -> None:
    loaded = compiled.loaded
    before, now = load(run.scenario).data, parse_yaml(resolved(loaded).encode(), loaded.problems)
    free = (*RESUMABLE, _SEED, "evaluation")
    changed = [
        key for key in differences(before, now) if key not in free and not key.startswith("evaluation.")
    ]
    if changed:
        raise CosimError(
            f"{run.folder} was begun with another {', '.join(changed[:5])}. Name a new folder, or go on with "
            f"the stored settings by: cosimgym train --resume {run.folder.parent}"
        )


def _run_of(
    compiled: CompiledScenario, study: Path, derived: Mapping[str, Any], surrogates: Surrogates | None
) -> Run:
    folder = study / f"seed-{compiled.loaded.scenario.training.seed}"
    if is_run(folder):
        return Run(folder)
    with new_run(compiled.loaded, folder, fingerprints(compiled), derived) as run:
        if surrogates:  # all seeds begin with the same fit
            surrogates.write(surrogates_file(run))
        return run


def _train_each(runs: list[Run], compiled: list[CompiledScenario], progress: bool) -> None:
    for number, (run, own) in enumerate(zip(runs, compiled, strict=True), 1):
        if progress:
            print(f"Run {number} of {len(runs)}: {run.folder}", flush=True)
        try:
            continue_run(run, own, (), progress)
        except RunFinished:
            if progress:
                print("It has finished already.", flush=True)
        except RunLocked as error:
            logger.warning("%s It is left to that process.", error)
        except KeyboardInterrupt:
            logger.warning("To go on with all seeds: cosimgym train --resume %s", run.folder.parent)
            raise
