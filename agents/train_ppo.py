"""Train PPO on `house`, and compare it on unseen days with random and constant actions.

python agents/train_ppo.py [STEPS]
"""

import sys

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from cosimgym_env import ScenarioManager
from cosimgym_env.sb3 import CosimVecEnv, GroupBaseline

SCENARIO = "house"
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000


def mean_return(act):
    """Of a function from an observation to an action, over the scenario's test episodes."""
    episodes, total = ScenarioManager(SCENARIO).test_episodes, 0.0
    with gym.make("CosimGym-v0", scenario=SCENARIO) as env:
        for episode in episodes:
            observation, _ = env.reset(**episode)
            ended = False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(act(observation))
                total, ended = total + reward, terminated or truncated
    return total / len(episodes)


# 128 copies share one federation, and each 8 of them their weather, so that actions compare fairly.
envs = CosimVecEnv(SCENARIO, n_envs=128, group_size=8, bootstrap=False)
envs = VecNormalize(envs, gamma=1)  # observations are in physical units
model = PPO(
    "MlpPolicy",
    envs,
    n_steps=96,
    batch_size=512,
    n_epochs=2,
    gamma=1,
    gae_lambda=1,
    ent_coef=0.01,
    learning_rate=lambda left: 3e-3 * max(left, 0),  # the last rollout may run past STEPS
    policy_kwargs={"log_std_init": -1.5},
    seed=1_000_000,  # the test episodes have the seeds from 0 on, and their draws must stay unseen
    device="cpu",
)
model.learn(STEPS, GroupBaseline(8))
envs.close()
model.save("ppo_house")
envs.save("ppo_house_normalization.pkl")

rng = np.random.default_rng(0)
returns = {
    "PPO": mean_return(lambda seen: model.predict(envs.normalize_obs(seen), deterministic=True)[0]),
    "best constant": max(mean_return(lambda _, a=a: np.array([a])) for a in np.linspace(-1, 0, 11)),
    "random": mean_return(lambda _: rng.uniform(-1, 1, 1)),
}
for name, value in returns.items():
    print(f"{name:15}{value:8.2f}")
