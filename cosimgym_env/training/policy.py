"""A trained policy with its normalisation, and the checkpoint that holds both.

A checkpoint is the zip file of Stable-Baselines3 with one more entry. Loading reads that entry and the
weights, and unpickles nothing, so it neither runs code nor depends on the versions that saved it.
"""

import json
import os
import warnings
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require
from cosimgym_env.plan.data import Plan
from cosimgym_env.training.runs import CHECKPOINTS, PLAIN_POLICY, Run
from cosimgym_env.training.signature import PolicySignature
from cosimgym_env.whole_files import replacing

_ENTRY = "cosimgym.json"
#: The keys of `Checkpoint.statistics` for a flat observation and for the discounted return.
FLAT, RETURN = "observation", "return"
#: The attribute of a model of Stable-Baselines3 whose observations must be normalised.
NORMALIZED = "needs_cosimgym_normalization"
# Those of Stable-Baselines3's VecNormalize.
CLIP, _EPSILON = 10.0, 1e-8
# What `zipfile` raises depends on which byte is wrong.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


class DamagedCheckpoint(CosimError):
    """A checkpoint's file is not as it was saved, or is missing beside the other one."""


class LoadWarning:
    """Saved with a model, it warns whoever loads that with plain Stable-Baselines3, which unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return warnings.warn, (
            "This checkpoint was trained on normalised observations, so it gives wrong actions for the env's "
            "own. Use cosimgym_env.load_policy or `cosimgym export`, which include the normalisation.",
        )


@dataclass(frozen=True)
class Checkpoint:
    """All of a checkpoint but the weights. `statistics` has the mean, var and count of what is scaled."""

    algorithm: str
    hyperparameters: dict[str, Any]
    interface: PolicySignature
    statistics: dict[str, dict[str, Any]]
    steps: int
    seconds: float
    eval_return: float | None

    def save(self, model: Any, path: Path) -> None:
        with replacing(path) as draft:
            model.save(draft, exclude=["learning_rate", "lr_schedule"])
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_ENTRY, json.dumps(asdict(self)))

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        if not path.exists() and any(path.with_stem(which).exists() for which in CHECKPOINTS):
            raise DamagedCheckpoint(f"There is no {path}.")
        if not path.exists():
            raise CosimError(f"There is no {path}: that run has not reached its first checkpoint.")
        try:
            with zipfile.ZipFile(path) as archive:
                if entry := archive.testzip():
                    raise ValueError(f"its entry {entry} fails the checksum")
                if _ENTRY in archive.namelist():
                    return TypeAdapter(Checkpoint).validate_json(archive.read(_ENTRY))
                if "data" not in archive.namelist():  # the weights are zip files too, and may end a cut file
                    raise ValueError("its end is missing")
        except _DAMAGE as error:
            raise DamagedCheckpoint(f"{path} is damaged or cannot be read ({error}).") from None
        raise CosimError(f"{path} {PLAIN_POLICY}")

    def check(self, plan: Plan) -> None:
        if differences := self.interface.differences(PolicySignature.of(plan)):
            heading = f"The policy was trained on other observations or actions than '{plan.name}' has:"
            raise CosimError("\n  ".join([heading, *differences]))


class Policy:
    """A trained network with the normalisation of its observations. It keeps no state and never explores."""

    def __init__(self, checkpoint: Checkpoint, network: Any) -> None:
        self.checkpoint, self.network = checkpoint, network
        #: The mean and the standard deviation by which each part of the observation is normalised.
        self.scales = {
            key: (np.array(each["mean"]), np.sqrt(np.array(each["var"]) + _EPSILON))
            for key, each in checkpoint.statistics.items()
        }

    def check(self, plan: Plan) -> None:
        """Check that the policy fits a scenario, whose plan is `env.unwrapped.plan`.

        Raises:
            CosimError: The observations, the actions or the period differ from those of the training.
        """
        self.checkpoint.check(plan)

    def predict(self, observation: Any) -> Any:
        """Choose an action.

        Args:
            observation: As the env gives it, in physical units. It may also be a vector env's batch.

        Returns:
            An action of the env's `action_space`, or one for each row of the batch.
        """
        if isinstance(observation, dict):
            normalized = {key: self._normalized(key, part) for key, part in observation.items()}
        else:
            normalized = self._normalized(FLAT, observation)
        return self.network.predict(normalized, deterministic=True)[0]

    def _normalized(self, key: str, values: Any) -> Any:
        if key not in self.scales:
            return values
        mean, deviation = self.scales[key]
        if np.shape(values)[-1:] != mean.shape:
            raise CosimError(
                f"The policy takes {len(mean)} numbers, but got the shape {np.shape(values)}. "
                "policy.check(env.unwrapped.plan) gives the difference."
            )
        return np.clip((values - mean) / deviation, -CLIP, CLIP).astype(np.float32)


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state of the networks and their optimisers, and other tensors such as SAC's entropy weight."""
    files = require("stable_baselines3.common.save_util", "train")
    _, weights, variables = files.load_from_zip_file(path, load_data=False, device="cpu")
    return weights, variables or {}


def load_policy(run: Run | str | os.PathLike[str], checkpoint: str = "best") -> Policy:
    """Load a run's policy. No code is run from its files, and the scenario is not needed.

    Args:
        run: A run, or its folder.
        checkpoint: "best" did best on the validation days. "last" is the latest.

    Raises:
        CosimError: The folder is no run, or the checkpoint is missing or damaged.
    """
    from cosimgym_env.training.algorithms import make_network

    path = Run(run).checkpoint(checkpoint)
    try:
        saved = Checkpoint.read(path)
    except DamagedCheckpoint as error:
        other = "last" if checkpoint == "best" else "best"
        raise CosimError(f"{error} Try the run's other checkpoint, with --checkpoint {other}.") from None
    signature = saved.interface
    network = make_network(
        saved.algorithm, saved.hyperparameters, signature.observation_space, signature.action_space
    )
    weights, _ = read_weights(path)
    network.load_state_dict(weights["policy"])
    return Policy(saved, network)
