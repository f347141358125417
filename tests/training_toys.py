"""Small scenarios that train and evaluate in a moment."""

import random
import socket

import numpy as np

from cosimgym_env import Model, Port, load_policy
from toys import scenario

QUICK = {"n_envs": 8, "steps": 512, "evaluations": 2, "hyperparameters": {"n_steps": 16, "batch_size": 64}}
TINY = {
    "n_envs": 2,
    "steps": 48,
    "evaluations": 3,
    "hyperparameters": {"n_steps": 8, "batch_size": 16, "n_epochs": 1},
}
DRAWS = []


class Target(Model):
    """Shows a number far from zero, and pays for an input that matches its last digits."""

    inputs = {"x": Port(low=-1, high=1)}
    outputs = {"shown": Port(), "miss": Port()}

    def reset(self, episode):
        self.wanted = episode.rng.uniform(-0.8, 0.8)
        DRAWS.append(self.wanted)
        return {"shown": 1000 + self.wanted, "miss": 0.0}

    def step(self, inputs, clock):
        return {"shown": 1000 + self.wanted, "miss": abs(inputs["x"] - self.wanted)}


def target(bins=None, observation_format="flat", **training):
    agent = {
        "observations": ["plant.0/shown"],
        "actions": [{"topic": "plant.0/x", "bins": bins}],
        "reward": [{"term": "band", "value": "plant.0/miss", "high": 0, "weight": 15}],
        "episode": {"length": 4, "reset": "random"},
        "observation_format": observation_format,
    }
    return scenario({"plant": {"model": Target}}, agent, training=training)


class Tank(Model):
    """Adds its input to a level that starts at random."""

    inputs = {"x": Port(low=-1, high=1)}
    outputs = {"level": Port()}

    def state(self):
        return vars(self)

    def reset(self, episode):
        self.state()["level"] = episode.rng.uniform(0, 1)
        return {"level": self.state()["level"]}

    def step(self, inputs, clock):
        self.state()["level"] += inputs["x"]
        return {"level": self.state()["level"]}


class SharedTank(Tank):
    """Has one level for the whole process, as a simulator with a global engine has."""

    engine = {}

    def state(self):
        return self.engine


class MixingTank(Model):
    """Takes the mean over all copies by mistake."""

    vectorised = True
    inputs, outputs = Tank.inputs, Tank.outputs

    def reset(self, episode):
        self.level = episode.rng.uniform(0, 1)
        return {"level": self.level}

    def step(self, inputs, clock):
        self.level = self.level + np.mean(inputs["x"])
        return {"level": self.level}


class UnseededTank(Tank):
    def step(self, inputs, clock):
        return super().step({"x": inputs["x"] + random.random()}, clock)


def tank(model, length=6, **training):
    episode = {
        "length": length,
        "reset": "random",
        "align": "1h",
        "test": [{"start": "2024-01-02T00:00", "end": "2024-01-02T03:00"}],
    }
    agent = {
        "observations": ["plant.0/level"],
        "actions": ["plant.0/x"],
        "reward": [{"term": "band", "value": "plant.0/level", "low": 2, "high": 2, "weight": 60}],
        "episode": episode,
    }
    return scenario({"plant": {"model": model}}, agent, training=training, evaluation={"baselines": []})


def mean_return(env, policy, episodes):
    total = 0.0
    for episode in episodes:
        observation, ended = env.reset(**episode)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy.predict(observation))
            total, ended = total + reward, terminated or truncated
    return total / len(episodes)


def validation_return(make, written, run):
    """What `eval_return` should be for the last checkpoint."""
    steps, length = run.validation.steps, written["agent"]["episode"]["length"]
    env = make(written, overrides={"agent.episode.length": steps})
    return mean_return(env, load_policy(run, "last"), run.validation.episodes) * length / steps


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
