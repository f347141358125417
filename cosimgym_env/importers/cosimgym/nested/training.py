"""The `training` block for a nested file, with settings under Stable-Baselines3's names."""

from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.cosimgym.checkout.catalog import Catalog
from cosimgym_env.importers.cosimgym.nested import locations
from cosimgym_env.importers.cosimgym.nested.generations import Task
from cosimgym_env.importers.cosimgym.nested.section import Section, given

_AGENTS = {"rl_simple_SACsb3": "SAC", "rl_simple_DQN": "DQN", "rl_simple_rllib": "PPO"}
_WITH_BUFFER = ("SAC", "TD3", "DQN")
_ALL = (*_WITH_BUFFER, "PPO", "A2C")
#: Each setting's place below a mapping of settings, its name in SB3, and the algorithms that it affects.
_SETTINGS = {
    "learning_rate": ("learning_rate", _ALL),
    "gamma": ("gamma", _ALL),
    "batch_size": ("batch_size", (*_WITH_BUFFER, "PPO")),
    "net_arch": ("net_arch", _ALL),
    "train_frequency": ("train_freq", _WITH_BUFFER),
    "gradient_steps": ("gradient_steps", _WITH_BUFFER),
    "tau": ("tau", _WITH_BUFFER),
    "target_update_interval": ("target_update_interval", ("SAC", "DQN")),
    "ent_coef": ("ent_coef", ("SAC", "PPO", "A2C")),
    "gradient_clip": ("max_grad_norm", ("DQN", "PPO", "A2C")),
    "warmup_steps": ("learning_starts", _WITH_BUFFER),
    "replay_buffer.buffer_size": ("buffer_size", _WITH_BUFFER),
    "replay_buffer.prefill_steps": ("learning_starts", _WITH_BUFFER),
    "exploration.initial_epsilon": ("exploration_initial_eps", ("DQN",)),
    "exploration.final_epsilon": ("exploration_final_eps", ("DQN",)),
}


def translate_training(task: Task, folder: Path) -> dict[str, Any]:
    agent = task.root.part("agent")
    agent.drop("backend")
    agent.allow("policy", "MlpPolicy", "MultiInputPolicy", reason="policies are multilayer perceptrons")
    name = agent.get("model_name", str)
    algorithm = agent.get("algorithm", str, at=("training", "algorithm")) or _AGENTS.get(name, "PPO")
    if name and name not in _AGENTS:
        with agent.problems.at((*agent.place, "model_name")):
            catalog = locations.catalog(folder)
            if catalog is None or name not in Catalog(folder / catalog).names:
                raise CosimError(f"unknown agent model '{name}'. {suggest(name, _AGENTS)}")
            agent.ignore("model_name", f"a checkout's agents do not run; `cosimgym train` uses {algorithm}")
    settings: dict[str, Any] = {}
    for section in task.tuning:
        settings |= _hyperparameters(section, algorithm.upper(), task.steps)
    if "net_arch" in settings:
        settings["policy_kwargs"] = {"net_arch": settings.pop("net_arch")}
    every = task.evaluate_every
    return given(
        {
            "algorithm": algorithm.upper(),
            "steps": task.steps,
            "seed": task.root.get("seed", at=("training", "seed")),
            "evaluations": max(1, task.steps // every) if task.steps and every else None,
            "hyperparameters": settings,
        }
    )


def _hyperparameters(section: Section, algorithm: str, steps: int | None) -> dict[str, Any]:
    found = {}
    for path, (name, algorithms) in _SETTINGS.items():
        part, _, key = path.rpartition(".")
        value = (section.part(part) if part else section).get(key)
        if value is not None and algorithm in algorithms:
            found[name] = value
    exploration = section.part("exploration")
    exploration.allow("strategy", "epsilon_greedy", reason="DQN explores by epsilon_greedy")
    if (decay := exploration.count("epsilon_decay_steps")) and steps and algorithm == "DQN":
        found["exploration_fraction"] = decay / steps
    return found
