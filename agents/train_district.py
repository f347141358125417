"""Train one PPO policy for all houses of `district`, and compare it on unseen days with thermostats.

python agents/train_district.py [STEPS]
"""

import sys

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from cosimgym_env.multiagent import parallel_env, shared_policy_env
from cosimgym_env.sb3 import GroupBaseline

SCENARIO = "district"
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000
COPIES = 8
SENSORS = {
    "agents.house.observations": [
        "building/T_indoor",
        "building/T_mass",
        "heat_pump/P_elec",
        "weather.0/T_ext",
        "calendar.0/hour_sin",
        "calendar.0/hour_cos",
        {"topic": "tariff.0/price", "forecast": 8},
    ]
}
# In the district's peak, a house's own part is drowned by the others'. So in training each pays for its own.
OWN_PEAK = {
    "shared_reward": [],
    "agents.house.reward": [
        {"term": "cost", "power": "heat_pump/P_elec", "price": "tariff.0/price"},
        {"term": "band", "value": "building/T_indoor", "low": 20, "high": 23, "weight": 0.5},
        {"term": "peak", "power": "heat_pump/P_elec"},
    ],
}

env = parallel_env(SCENARIO, SENSORS)
INDOORS = env.observation_names("house_0").index("building.0/T_indoor")
# A drawn start never touches a test period, and these seeds are none of the test episodes.
training_days = [{"seed": 1_000_000 + number} for number in range(20)]
test_days = env.test_episodes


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


def follow(choices, rows):
    """The policy chooses a setpoint from 18 to 22 degC, so that even an untrained one keeps a house warm."""
    return modulating(20 + 2 * choices)(rows, None)


class Setpoints(VecEnvWrapper):
    def reset(self):
        self.rows = self.venv.reset()
        return self.rows

    def step_async(self, choices):
        self.venv.step_async(follow(choices, self.rows))

    def step_wait(self):
        self.rows, *rest = self.venv.step_wait()
        return self.rows, *rest


# Each house of each copy is a slot. A day is scored on its own, so nothing after it is bootstrapped.
slots = shared_policy_env(SCENARIO, COPIES, SENSORS | OWN_PEAK, bootstrap=False)
slots = VecNormalize(Setpoints(slots), norm_reward=False)  # observations are in physical units
model = PPO(
    "MlpPolicy",
    slots,
    n_steps=96,
    batch_size=1920,
    n_epochs=3,
    gamma=0.988,
    gae_lambda=0.975,
    learning_rate=lambda left: 1.5e-3 * max(left, 0),  # the last rollout may run past STEPS
    policy_kwargs={"log_std_init": -2.6},
    seed=1_000_000,  # the test episodes have the seeds from 0 on, and their draws must stay unseen
    device="cpu",
)
model.policy.log_std.requires_grad_(False)  # the peak punishes noise, which would soon end all exploring
model.learn(STEPS, GroupBaseline(env.max_num_agents))  # the houses of a copy share their weather
slots.close()
model.save("ppo_district")
slots.save("ppo_district_normalization.pkl")


def learned(rows, _):
    return follow(model.predict(slots.normalize_obs(rows), deterministic=True)[0], rows)


controllers = {"shared PPO": learned}
for thermostat in (on_off, modulating):
    setpoints = np.arange(19.75, 21.1, 0.25)
    best = min(setpoints, key=lambda setpoint: daily_cost(thermostat(setpoint), training_days).sum())
    controllers[f"{thermostat.__name__} at {best:g} degC"] = thermostat(best)

print(f"{'EUR a test day':26}{'energy':>9}{'comfort':>9}{'peak':>9}{'total':>9}")
for name, act in controllers.items():
    costs = daily_cost(act, test_days)
    print(f"{name:26}" + "".join(f"{cost:9.2f}" for cost in (*costs, costs.sum())))
env.close()
