"""A nested file in a checkout of the original CosimGym runs the checkout's own classes."""

import pickle
import random
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from small_checkout import GRAIN, MODELS, write_checkout

from cosimgym_env import ScenarioManager
from cosimgym_env.cli import main
from cosimgym_env.errors import FederateError, ScenarioError
from cosimgym_env.importers.cosimgym.checkout.catalog import Catalog
from cosimgym_env.importers.cosimgym.checkout.model import CheckoutModel, Connection
from cosimgym_env.importers.cosimgym.nested import federates
from cosimgym_env.model_api import Clock, Episode, Setting
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.plan.fingerprint import changed_files, fingerprint, fingerprints
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.scenario.load import load

CATALOG = "../models/model_catalog/catalog.yaml"
SHARED_MASS = """
class Silo(Silo):
    def initialize(self):
        Silo.mass = 0.0

    def step(self):
        Silo.mass += self.state.inputs["fill"]
        self.state.outputs["mass"] = Silo.mass
"""


@pytest.fixture
def folder(tmp_path):
    return write_checkout(tmp_path)


def federate(model, subscribes=(), publishes=(), instances=1, **model_configs):
    def listed(ports):
        return [{"key": each} if isinstance(each, str) else each for each in ports]

    return {
        "timing_configs": {"real_period": 1800},
        "connections": {"subscribes": listed(subscribes), "publishes": listed(publishes)},
        "model_configs": {"instantiation": {"model_name": model, "n_instances": instances}, **model_configs},
    }


def silo(model="silo", **keys):
    return federate(model, ["fill"], ["mass"], **keys)


def scenario(folder, learning=None, **federates):
    content = {
        "start_time": "2024-05-01T00:00:00",
        "end_time": "2024-05-01T02:00:00",
        "federations": {"farm": {"federate_configs": federates}},
    }
    if learning:
        content["reinforcement_learning_config"] = learning
    (folder / "farm.yaml").write_text(yaml.safe_dump(content))
    return folder / "farm.yaml"


def learning(*observations, model_name="rl_simple_DQN", training=None, **env):
    actions = {"actions": ["farm.silo.0.fill"], "action_spaces_type": ["discrete"]}
    return {
        "agent": {
            "model_name": model_name,
            "env": {"observations": ["farm.silo.0.mass", *observations], **actions, **env},
        },
        "training": {"episode_length": 3, "n_episodes": 5, **(training or {})},
    }


def run(path, **overrides):
    return ScenarioManager(path, overrides=overrides).run().frame


@pytest.mark.parametrize("placement", ["inprocess", "process"])
def test_classes_run_with_their_helpers_files_and_units(folder, warned, placement):
    fill = {"key": "fill", "units": "kg/h", "targets": ["lorry.0/flow"]}
    path = scenario(
        folder,
        lorry=federate("deliveries", publishes=[{"key": "flow", "units": "t/h"}], params={}),
        silo=federate(
            "silo", [fill], ["mass"], 2, parameters={"loss": [0, 2]}, init_state={"mass": [10, 50]}
        ),
    )
    here, frame = Path.cwd(), run(path, placement=placement)
    assert frame["silo.0/mass"].tolist() == pytest.approx([15, 25, 40, 60])
    assert frame["silo.1/mass"].tolist() == pytest.approx([53, 61, 74, 92])
    assert (Path.cwd(), warned()) == (here, [])


def test_a_class_gets_its_name_configuration_and_step_number(folder):
    publishes = ["ts", "odd", {"key": "label", "type": "string"}, {"key": "twice", "type": "vector"}]
    shares = {"key": "shares", "type": "vector"}
    probe = federate(
        "probe", [shares], publishes, 2, user_defined={"crop": "rye"}, init_state={"shares": [[1, 2], [3, 4]]}
    )
    frame = run(scenario(folder, probe=probe))
    assert frame["probe.1/ts"].tolist() == [1, 2, 3, 4]
    assert frame["probe.1/odd"].tolist() == [1, 1, 3, 3]
    assert frame["probe.1/label"].iloc[0] == "probe.1 rye 2024-05-01T00:00:00"
    assert list(frame["probe.1/twice"].iloc[0]) == [3, 4, 3, 4]


def test_the_catalog_gives_the_spaces_and_each_episode_starts_afresh(folder, make):
    env = make(scenario(folder, learning(), silo=silo()))
    assert (env.observation_space, env.action_space) == (spaces.Box(0, 500, (1,)), spaces.Discrete(9))
    for _ in range(2):
        assert env.reset()[0] == [100]
        assert [env.step(action)[0][0] for action in (8, 0, 2)] == [102, 100, 99]


def test_a_rolling_episode_tells_a_class_where_it_starts(folder, make):
    rolling = {"reset_mode": "rolling", "rolling_window": 2}
    task = learning("farm.lorry.0.flow", "farm.probe.0.ts", training=rolling)
    others = {"lorry": federate("deliveries", publishes=["flow"]), "probe": federate("probe", [], ["ts"])}
    env = make(scenario(folder, task, silo=silo(), **others))
    for first in (1, 3, 5):
        assert env.reset()[0] == pytest.approx([100, first / 100, first])
        assert env.step(2)[0] == pytest.approx([99, (first + 1) / 100, first + 1])


def test_global_random_numbers_follow_the_seed_and_leave_the_programs_own(folder, make):
    task = learning("farm.probe.0.noise", "farm.probe.1.noise", "farm.probe.0.normal")
    env = make(scenario(folder, task, silo=silo(), probe=federate("probe", [], ["noise", "normal"], 2)))

    def draws(seed):
        return [*env.reset(seed=seed)[0][1:], *env.step(0)[0][1:]]

    before = pickle.dumps((random.getstate(), np.random.get_state()))
    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 12
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before


def test_each_checkout_and_each_edit_gets_its_own_helpers(tmp_path):
    doubled = GRAIN.replace("- self.loss", "- 2 * self.loss")
    first, second = write_checkout(tmp_path / "a"), write_checkout(tmp_path / "b", grain=doubled)

    def last_mass(folder):
        return run(scenario(folder, silo=silo()))["silo.0/mass"].iloc[-1]

    assert [last_mass(each) for each in (first, second, first)] == [104, 100, 104]
    assert last_mass(write_checkout(tmp_path / "a", grain=doubled)) == 100


def test_a_pickled_state_continues_in_another_object(folder):
    setting = Setting(datetime(2024, 5, 1), datetime(2024, 5, 2), 1800.0)
    episode = Episode(setting.span[0])
    ports = {"subscribes": [Connection("fill")], "publishes": [Connection("mass")]}
    first, second = (CheckoutModel(catalog=folder / CATALOG, model_name="silo", **ports) for _ in range(2))
    for model in (first, second):
        model.prepare(setting)
        model.reset(episode)
    first.step({"fill": 6.0}, Clock(episode, 0.0, 1800.0))
    second.set_state(pickle.loads(pickle.dumps(first.get_state())))
    assert second.step({"fill": 0.0}, Clock(episode, 1800.0, 1800.0)) == {"mass": 101}


def test_a_converted_file_runs_from_elsewhere(folder, tmp_path):
    target = tmp_path / "short.yaml"
    assert main(["convert", str(scenario(folder, silo=silo(parameters={"loss": 5}))), "-o", str(target)]) == 0
    assert run(target)["silo.0/mass"].iloc[-1] == 88
    assert (
        run(target, **{"federate_configs.silo.parameters.parameters.loss": 0})["silo.0/mass"].iloc[-1] == 108
    )


def test_a_file_that_a_model_of_the_checkout_writes_does_not_change_the_scenario(folder):
    log = folder / "log.csv"
    path = scenario(folder, learning("farm.silo.0.mass"), silo=silo(user_defined={"log": str(log)}))
    before = fingerprint(build(path))
    log.write_text("mass\n")
    assert fingerprint(build(path)) == before


def test_a_stored_scenario_may_name_the_model_by_its_former_module(folder):
    stored = load(scenario(folder, silo=silo(parameters={"loss": 5}))).data
    stored["federate_configs"]["silo"]["model"] = "cosimgym_env.compat.checkout:CheckoutModel"
    assert run(stored, folder=str(folder))["silo.0/mass"].iloc[-1] == 88


@pytest.mark.slow
def test_a_worker_runs_a_checkout_only_if_it_is_allowed_to(folder, redis_url, worker):
    path = scenario(folder, silo=silo(parameters={"loss": 5}))
    remote = {"placement": "remote", "redis_url": redis_url}
    worker()
    with pytest.raises(FederateError, match="lacks --allow for cosimgym_checkout"):
        run(path, **remote)
    worker("--allow", "cosimgym_checkout")
    assert run(path, **remote)["silo.0/mass"].iloc[-1] == 88


@pytest.mark.parametrize(
    "edited", ["base_model.py", "model_catalog/farm/silo.py", "model_catalog/catalog.yaml"]
)
def test_a_built_in_model_stands_in_only_for_the_version_that_it_equals(tmp_path, monkeypatch, edited):
    folder = write_checkout(tmp_path, {"simple_building": MODELS["silo"]})
    path = scenario(folder, silo=silo("simple_building"), other=federate("simple_heatpump"))

    def models():
        return [each["model"] for each in load(path).data["federate_configs"].values()]

    assert models() == ["simple_heatpump", "cosimgym_checkout"]
    checksum = Catalog(folder / CATALOG).entry("simple_building").checksum()
    monkeypatch.setitem(federates._BUILT_IN, "simple_building", checksum)
    file = folder / "../models" / edited
    file.write_text(file.read_text(), newline="\r\n")
    assert models() == ["simple_heatpump", "simple_building"]
    file.write_text(file.read_text().replace("100.0", "90.0") + "# changed\n")
    assert models() == ["simple_heatpump", "cosimgym_checkout"]


def test_keys_without_an_effect_give_warnings(folder, make, warned):
    unused = {"force_reset_observation_defaults": True, "action_space_remapping": [[0, 1]]}
    misspelt = silo(parameters={"los": 3}, init_state={"mas": 1})
    make(scenario(folder, learning(model_name="farm_agent", **unused), silo=misspelt))
    expected = ["mean 'loss'", "mean 'mass'", "force_reset", "write action_boundaries", "uses PPO"]
    assert all(words in warning for words, warning in zip(expected, warned(), strict=True))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"silos": MODELS["silo"]}, "has no model 'silo'. Did you mean 'silos'"),
        (["silo"], "needs the key `models`"),
        ({"silo": {"class_name": "Silo"}}, "models.silo needs the key module_path"),
        ({"silo": MODELS["silo"] | {"inputs": ["fill"]}}, "models.silo.inputs must map each name"),
        ({"silo": MODELS["silo"] | {"class_name": "Sillo"}}, "no class 'Sillo'. Did you mean 'Silo'"),
        ({"silo": MODELS["silo"] | {"class_name": "Grain"}}, "not a subclass of the checkout's BaseModel"),
        ({"silo": MODELS["silo"] | {"module_path": "models.barn"}}, "No module named 'models.*barn'"),
    ],
)
def test_a_fault_of_the_catalog_is_reported_at_the_model_name(tmp_path, models, message):
    path = scenario(write_checkout(tmp_path, models), silo=silo())
    with pytest.raises(
        ScenarioError, match=rf"^\S+farm.yaml, line \d+: \S+instantiation.model_name: .*{message}"
    ):
        run(path)


def test_an_output_that_the_class_never_sets_is_named(folder):
    with pytest.raises(FederateError, match="'silo' gives no value for volume"):
        run(scenario(folder, silo=federate("silo", ["fill"], ["volume"])))


def test_a_run_notices_an_edit_of_the_checkouts_code(folder):
    compiled = build(scenario(folder, learning(), silo=silo()))
    stored = fingerprints(compiled)
    helper = folder.parent / "models/model_catalog/farm/parts/grain.py"
    helper.write_text(GRAIN + "# edited\n")
    assert changed_files(stored, compiled) == [str(helper)]


def test_state_that_a_checkouts_class_shares_is_found(folder):
    path = folder.parent / "models/model_catalog/farm/silo.py"
    path.write_text(path.read_text() + SHARED_MASS)
    compiled = build(scenario(folder, learning(), silo=silo()))
    check = IndependenceCheck(compiled, listed(compiled.plan, "train", 2))
    assert check.is_shared_state and "not in its class or module" in check.problem
