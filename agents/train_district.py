"""Train one PPO policy for all houses of `district`, and compare it on unseen days with thermostats.

python agents/train_district.py [STEPS]
"""

import sys

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from cosimgym_env import ScenarioManager
from cosimgym_env.multiagent import parallel_env, shared_policy_env

SCENARIO = "district"
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 3_000_000

env = parallel_env(SCENARIO)
INDOORS = env.observation_names("house_0").index("building.0/T_indoor")
training_days = [{"seed": seed} for seed in range(20)]  # a drawn start never touches a test period
test_days = ScenarioManager(SCENARIO).test_episodes


def daily_cost(act, days):
    """The district's energy, discomfort and peak, where `act` maps a row for each house to their actions."""
    totals = np.zeros(3)
    for day in days:
        observations, _ = env.reset(**day)
        actions = np.full((env.num_agents, 1), -1.0)  # off
        while env.agents:
            actions = act(np.array([observations[house] for house in env.agents]), actions)
            observations, _, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
            terms = [info["reward_terms"] for info in infos.values()]
            energy, comfort = (sum(each[name] for each in terms) for name in ("energy", "comfort"))
            totals -= energy, comfort, terms[0]["peak"]  # every house is told the same peak
    return totals / len(days)


def on_off(setpoint):
    """With a deadband of 1 K, inside which it does what it did before."""

    def act(rows, before):
        too_cold = setpoint - rows[:, [INDOORS]]
        return np.where(abs(too_cold) > 0.5, np.sign(too_cold), before)

    return act


def modulating(setpoint):
    """From full power 1 K below the setpoint to none 1 K above it."""
    return lambda rows, _: setpoint - rows[:, [INDOORS]]


# Each house of each copy is a slot. Observations are in physical units, so they need normalising.
slots = VecNormalize(shared_policy_env(SCENARIO, copies=16), gamma=0.995)
model = PPO(
    "MlpPolicy",
    slots,
    n_steps=96,
    batch_size=2048,
    n_epochs=3,
    gamma=0.995,
    learning_rate=lambda left: 2e-3 * left,
    policy_kwargs={"log_std_init": -1},
    seed=0,
    device="cpu",
)
model.learn(STEPS)
slots.close()
model.save("ppo_district")
slots.save("ppo_district_normalization.pkl")

controllers = {"shared PPO": lambda rows, _: model.predict(slots.normalize_obs(rows), deterministic=True)[0]}
for thermostat in (on_off, modulating):
    setpoints = np.arange(19, 21.6, 0.25)
    best = min(setpoints, key=lambda setpoint: daily_cost(thermostat(setpoint), training_days).sum())
    controllers[f"{thermostat.__name__} at {best:g} degC"] = thermostat(best)

print(f"{'EUR a test day':26}{'energy':>9}{'comfort':>9}{'peak':>9}{'total':>9}")
for name, act in controllers.items():
    costs = daily_cost(act, test_days)
    print(f"{name:26}" + "".join(f"{cost:9.2f}" for cost in (*costs, costs.sum())))
env.close()
