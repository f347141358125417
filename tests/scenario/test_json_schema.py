"""The schema agrees with the loader."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from cosimgym_env.cli import main
from cosimgym_env.models.catalog import catalog
from cosimgym_env.scenario.load import bundled, load
from paths import TESTS


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "scenario.json"
    assert main(["schema", "-o", str(path)]) == 0
    schema = json.loads(path.read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("name", bundled())
def test_bundled_scenarios_are_valid_under_either_version_of_yaml(validator, name):
    validator.validate(load(name).data)
    validator.validate(yaml.safe_load(bundled()[name].read_text()))


def test_a_converted_file_is_valid(validator):
    validator.validate(load(TESTS / "importers" / "samples" / "barn.yaml").data)


def test_the_catalog_is_offered(validator):
    assert validator.schema["$defs"]["FederateConfig"]["properties"]["model"]["anyOf"][0]["enum"] == list(
        catalog()
    )


BUILDING = "federate_configs.building"
SPELLINGS = {
    "name": (["x", 7, None], [[]]),
    "start_time": (["2024-01-01", "2024-01-01 06:00", "2024-01-01T06:00:00+01:00"], [2024, "Monday"]),
    "real_period": ([900, 0.5, "15min", "900", " 1.5 h"], [0, "15 minutes", True]),
    "step_timeout": ([None, "2min"], ["never"]),
    "synchronization": ([None, {"default_startup_sync": {"required_inputs": "T_ext"}}], [{"auto": 1}]),
    "placement": (["process"], ["cloud"]),
    "colour": ([], ["red"]),
    f"{BUILDING}.timing_configs": ([{"time_offset": 0.5}, {"input_delay": "30s"}], [{"time_offset": -1}]),
    f"{BUILDING}.subscribes.0.targets": (["a/b", ["a/b"], {0: "a/b", "1": ["a/b"]}], [1, {0: 1}]),
    f"{BUILDING}.publishes": ([["level"], [{"key": "level", "units": 1}]], [[{"units": "m"}]]),
    f"{BUILDING}.command": ([["run", 1]], ["run", []]),
    f"{BUILDING}.flags": ([None], [{"fast": True}]),
    "agent.observations": (
        [["a/b", {"topic": "a/b", "history": None}]],
        [[], [1], [{"topic": "a", "lag": 1}]],
    ),
    "agent.reward": ([["my.py:f", {"term": "band", "low": 1}]], [[{"weight": 1}]]),
    "agent.episode": ([{"test": [{"start": "2024-01-01", "end": "2024-01-02"}]}], [{"reset": "soft"}]),
    "training": ([{"time_limit": "5min"}], [{"algorithm": "GA"}]),
}


@pytest.mark.parametrize("key", SPELLINGS)
def test_it_takes_and_refuses_what_the_loader_does(validator, key):
    for is_valid, values in zip((True, False), SPELLINGS[key], strict=True):
        for value in values:
            data = load("house").data
            *path, last = (int(part) if part.isdecimal() else part for part in key.split("."))
            parent = data
            for part in path:
                parent = parent[part]
            parent[last] = value
            assert (validator.is_valid(data), not load(data).problems) == (is_valid, is_valid), value


def test_models_and_their_parameters_are_checked(validator):
    def is_valid(**federate):
        return validator.is_valid(load("house").data | {"federate_configs": {"it": federate}})

    assert is_valid(model="building", parameters={"heat_loss": {"uniform": [1, 2]}})
    assert is_valid(model="my.py:Tank", parameters={"anything": 1})
    assert not is_valid(model="bilding")
    assert not is_valid(model="building", parameters={"heat_los": 1})
