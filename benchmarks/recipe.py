"""Measures each part of the default training recipe by leaving it out.

    python benchmarks/recipe.py home house [--steps 2500000] [--seeds 0 1 2]

Policies are scored on validation days. These are cut out of the training days, and the scenario's test days
are not used at all. The number of steps is fixed, so the returns do not depend on the machine.
"""

import argparse
from contextlib import ExitStack
from statistics import mean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

import cosimgym_env
from cosimgym_env.scenario.load import load
from cosimgym_env.training import imitation

#: The first and the last day of each validation period. The last is not included.
VALIDATION = {
    "home": [("03-05", "03-19"), ("06-05", "06-19"), ("09-05", "09-19"), ("12-05", "12-19")],
    "house": [("01-08", "01-15"), ("03-08", "03-15"), ("11-15", "11-22"), ("12-08", "12-15")],
}
#: The keys of `training` that leave a part out.
WITHOUT = {
    "nothing": {},
    "SOAP": {"optimizer": "Adam", "hyperparameters.learning_rate": [0.003, 0]},
    "the group critic": {"group_critic": False},
    # The learnt deviation starts where the scheduled one does.
    "scheduled noise": {
        "hyperparameters.policy_kwargs.log_std_init": -2.3,
        "hyperparameters.gae_lambda": 0.8,
    },
}


def periods(name):
    """Overrides that put the validation days in the place of the test days."""
    scenario = load(name).scenario
    episode = scenario.agent.episode
    train = [(each.start, each.end) for each in episode.train] or [(scenario.start_time, scenario.end_time)]
    for test in episode.test:
        halves = [half for a, b in train for half in ((a, min(b, test.start)), (max(a, test.end), b))]
        train = [(start, end) for start, end in halves if start < end]
    return {
        "agent.episode.train": [{"start": start, "end": end} for start, end in train],
        "agent.episode.test": [{"start": f"2024-{a}", "end": f"2024-{b}"} for a, b in VALIDATION[name]],
    }


def validation_return(name, part, seed, steps):
    settings = WITHOUT[part] | {"derive": True, "steps": steps, "seed": seed, "evaluations": 5}
    overrides = periods(name) | {f"training.{key}": value for key, value in settings.items()}
    with ExitStack() as stack:
        if part == "SOAP":
            stack.enter_context(patch.object(imitation, "Soap", torch.optim.Adam))
        folder = stack.enter_context(TemporaryDirectory())
        run = cosimgym_env.train(name, overrides, folder=folder, progress=False)
        comparison = cosimgym_env.evaluate(run, overrides={"evaluation.baselines": []}, progress=False)
    (score,) = comparison.scores.values()
    return score.figures["return"].mean


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="+", choices=VALIDATION)
    parser.add_argument("--steps", type=int, default=2_500_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.scenarios:
        for part in WITHOUT:
            returns = [validation_return(name, part, seed, arguments.steps) for seed in arguments.seeds]
            each = ", ".join(f"{value:.4f}" for value in returns)
            print(f"{name:8}without {part:18}{mean(returns):9.4f}   ({each})", flush=True)


if __name__ == "__main__":
    main()
