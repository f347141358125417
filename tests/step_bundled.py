"""Steps bundled scenarios without pytest or PyTorch, for `make test-lowest`.

    python tests/step_bundled.py [SCENARIO ...]

With no name it steps them all, and also tries the other extras.
"""

import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import pandas as pd

import first_observation
from cosimgym_env import ScenarioManager
from paths import ROOT
from releases import RELEASES, behaviour
from toys import START, run


def step(name):
    manager = ScenarioManager(name)
    if not manager.plan.agent:
        assert np.isfinite(manager.run(seed=0).frame).all(axis=None)
        return
    with closing(gym.make_vec("CosimGym-v0", num_envs=2, scenario=name)) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(3):
            observations, rewards, *_ = envs.step(envs.action_space.sample())
            assert observations in envs.observation_space and np.isfinite(rewards).all()


def compare_with_releases(wanted):
    for release in RELEASES:
        for case in filter(wanted, behaviour.cases(release)):
            with first_observation.as_in_the_releases():
                behaviour.assert_as_stored(behaviour.observe(case, release), release, case)


def read_data_files(folder):
    table = pd.DataFrame({"time": pd.date_range(START, periods=3, freq="min"), "P": [1.5, 2.5, 4.0]})
    table.to_excel(folder / "meter.xlsx", index=False)
    table.to_parquet(folder / "meter.parquet", index=False)
    for path in folder.iterdir():
        meter = {"model": "timeseries", "parameters": {"path": str(path)}}
        assert run({"meter": meter}, 3) == {"meter.0/P": [1.5, 2.5, 4.0]}, path.name


def step_fmus():
    import fmus  # it needs the extra

    rooms = {f"fmi{fmi}": {"model": "fmu", "parameters": {"path": str(fmus.room(fmi))}} for fmi in (2, 3)}
    values = run(rooms, 3)
    assert values["fmi2.0/T"] == values["fmi3.0/T"] and np.isfinite(values["fmi2.0/T"]).all()


def main(names):
    for name in names or sorted(path.stem for path in ROOT.glob("scenarios/*.yaml")):
        step(name)
        print(f"{name} steps", flush=True)
    if names:
        compare_with_releases(lambda case: case.partition("-")[0] in names and not case.endswith("agents"))
    else:
        compare_with_releases(lambda case: True)
        step_fmus()
        with TemporaryDirectory() as folder:
            read_data_files(Path(folder))
    print("The trajectories are those of the earlier releases")


if __name__ == "__main__":
    main(sys.argv[1:])
