"""Train SAC on a single env, the way that any Gymnasium env is used.

python agents/train_sac.py [STEPS]
"""

import sys

from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import cosimgym_env  # noqa: F401  (registers CosimGym-v0)

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
SEED = 1_000_000  # the test episodes have the seeds from 0 on, and their draws must stay unseen

envs = VecNormalize(make_vec_env("CosimGym-v0", seed=SEED, env_kwargs={"scenario": "house"}))
model = SAC("MlpPolicy", envs, policy_kwargs={"net_arch": [64, 64]}, seed=SEED, device="cpu").learn(STEPS)
model.save("sac_house")
envs.save("sac_house_normalization.pkl")

envs.training = False
mean, deviation = evaluate_policy(model, envs, n_eval_episodes=10)
print(f"Return on training days: {mean:.2f}, with a standard deviation of {deviation:.2f}")
envs.close()
