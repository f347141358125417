"""The scaling of observations and rewards during training. Importing this module imports PyTorch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.adapters.sb3 import CosimVecEnv
from cosimgym_env.scenario.training import Training
from cosimgym_env.training.policy import FLAT, RETURN

# isort: split
# By now `adapters.sb3` has said which extra to install, if this library is missing.
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize


class Normalization(VecNormalize):
    """`VecNormalize` whose statistics are plain data. An action that is NaN raises what `diverged` gives."""

    def __init__(self, envs: CosimVecEnv, config: Training, diverged: Callable[[], Exception]) -> None:
        super().__init__(envs, norm_obs=config.normalize_observations, norm_reward=config.normalize_rewards)
        self._diverged = diverged

    def step_async(self, actions: NDArray[Any]) -> None:
        if np.isnan(actions).any():
            raise self._diverged()
        self.venv.step_async(actions)

    def take_in(self, observations: Any) -> Any:
        """Add those observations to the statistics, and give them normalised."""
        for key, statistic in self._running_statistics().items():
            if key != RETURN:
                statistic.update((observations if key == FLAT else observations[key]).astype(float))
        return self.normalize_obs(observations)

    def statistics(self) -> dict[str, dict[str, Any]]:
        return {
            key: {name: np.asarray(value).tolist() for name, value in vars(statistic).items()}
            for key, statistic in self._running_statistics().items()
        }

    def load_statistics(self, saved: Mapping[str, Mapping[str, Any]]) -> None:
        for key, statistic in self._running_statistics().items():
            vars(statistic).update({name: np.array(value) for name, value in saved[key].items()})

    def _running_statistics(self) -> dict[str, RunningMeanStd]:
        observed = self.obs_rms if self.norm_obs else {}
        return (observed if isinstance(observed, dict) else {FLAT: observed}) | {RETURN: self.ret_rms}
