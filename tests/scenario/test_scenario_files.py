"""Reading scenario files, overriding them, and being told what is wrong with them."""

import copy
import re
import subprocess
import sys

import pytest

from cosimgym_env import ScenarioError, ScenarioManager
from cosimgym_env.scenario.load import load
from cosimgym_env.scenario.problems import Problems
from cosimgym_env.scenario.reader import parse_yaml
from toys import Echo, counter, driving, echo, reads, scenario

HEAD = "start_time: 2024-01-01\nend_time: 2024-01-02\nreal_period: 15min\n"


def complaint(source, overrides=None):
    with pytest.raises(ScenarioError) as caught:
        ScenarioManager(source, overrides)
    return str(caught.value)


@pytest.fixture
def write(tmp_path):
    def write(content, name="my.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("-1.0e49", -1e49), ("5e6", 5e6), ("1e-3", 0.001), (".5", 0.5), ("1_000", 1000),
        ("010", 10), ("-.inf", float("-inf")),
        ("12:30", "12:30"), ("on", "on"), ("no", "no"), ("'5'", "5"), ("2024-01-01", "2024-01-01"),
        ("True", True), ("~", None),
    ],
)  # fmt: skip
def test_scalars_read_as_people_mean_them(written, value):
    read = parse_yaml(f"key: {written}".encode(), Problems("file"))["key"]
    assert (read, type(read)) == (value, type(value))


def test_all_problems_come_in_one_error_with_line_key_and_nearest_name(write):
    path = write(
        HEAD
        + """synchronisation: {}
federate_configs:
  tariff: {model: tarif}
  pump:
    model: heat_pump
    parameters: {max_heet: 5e3, T_supply: hot}
    subscribes:
      - {key: T_ext, targets: [home.0/T_indoor], causality: nextstep}
      - {key: modulation, targets: [home.0/T_indor]}
  home:
    model: building
    init_state: {T_indoor: 20, T_indoor: 21}
agent:
  observations: [hom.0/T_indoor, tariff.0/price]
  actions: [home.0/Q_heat]
  reward: [{term: band, value: home.0/T_mass, low: 20, hihg: 23}]
"""
    )
    first, *lines = complaint(path).splitlines()
    expected = [
        (4, "synchronisation", "'synchronization'"),
        (6, "tariff.model", "'tariff'"),
        (9, "parameters.max_heet", "'max_heat'"),
        (9, "parameters.T_supply", "'hot'"),
        (11, "subscribes.0.causality", "'next_step'"),
        (12, "subscribes.1.targets", "'T_indoor'"),
        (15, "init_state.T_indoor", "duplicate key"),
        (17, "observations.0", "'home'"),
        (19, "reward.0.hihg", "'high'"),
    ]
    assert first == "9 problems in the scenario:"
    for line, (number, key, hint) in zip(lines, expected, strict=True):
        assert re.search(rf"my\.yaml, line {number}: \S*{key}: .*{hint}", line), line


def test_an_invalid_time_does_not_hide_other_problems(write):
    text = complaint(write("start_time: soon\nreal_period: 5 parsecs\nfederate_configs: {a: {model: tarif}}"))
    assert [line.split(": ")[1] for line in text.splitlines()[1:]] == [
        "start_time", "end_time", "real_period", "federate_configs.a.model"
    ]  # fmt: skip


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_anchors_merges_and_windows_files(write, encode):
    text = (
        HEAD
        + "federate_configs:\n  a: &a {model: tariff, parameters: {currency: €}}\n"
        + "  b: {<<: *a, n_instances: 2}\n"
    )
    federates = ScenarioManager(
        write(encode(text)), {"federate_configs.a.parameters.currency": "USD"}
    ).plan.federates
    assert [(each.n_instances, each.outputs["price"].units) for each in federates.values()] == [
        (1, "USD/kWh"),
        (2, "€/kWh"),
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "expected a mapping"),
        ("a: [1,\nb: 2", "line .: not valid YAML"),
        ("a:\n\tb: 1", "line 2: not valid YAML.*spaces"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: the YAML tag"),
        ("a: &a [*a]", "no complete &a"),
        ("a: 1\n---\nb: 2", "line 3: a second YAML document"),
        ("# 20 °C".encode("cp1252"), "Save the file as UTF-8"),
    ],
)
def test_files_that_are_not_a_scenario(write, content, expected):
    assert re.search(expected, complaint(write(content)))


def test_a_missing_scenario_suggests_a_bundled_one():
    assert "Did you mean 'house'?" in complaint("hous")


def test_paths_start_at_the_scenario_file(write):
    write("GAIN = 3", "neighbour_of_mine.py")
    write(
        "from cosimgym_env import Model, Port\nfrom neighbour_of_mine import GAIN\n"
        "class Mine(Model):\n    outputs = {'y': Port()}\n"
        "    def step(self, inputs, clock): return {'y': GAIN}",
        "mine.py",
    )
    frame = ScenarioManager(write(HEAD + "federate_configs: {a: {model: 'mine.py:Mine'}}")).run().frame
    assert list(frame["a.0/y"]) == [3] * 96


def test_overrides_reach_into_lists_and_leave_the_callers_dict_alone():
    given = scenario({"a": counter(), "b": echo("a.0/y")})
    before = copy.deepcopy(given)
    plan = ScenarioManager(
        given, {"federate_configs.b.subscribes.0.scale": 2, "synchronization.auto_offset.offset_step": 0.2}
    ).plan
    assert (plan.federates["b"].links["x"][0].scale, plan.federates["b"].time_offset) == (2, 0.2)
    assert given == before


def test_an_override_adds_a_key_to_a_block_that_is_written_as_one_text():
    agent = {"observations": ["a.0/y"], "actions": ["b.0/x"], "reward": [{"term": "value", "value": "a.0/y"}]}
    given = scenario({"a": counter(), "b": echo()}, agent=agent, evaluation={"rule": "rule.py:Rule"})
    overrides = {
        "agent.observations.0.history": 2,
        "agent.actions.0.bins": 3,
        "evaluation.rule.generations": 1,
    }
    found = load(given, overrides).scenario
    observation, action, rule = found.agent.observations[0], found.agent.actions[0], found.evaluation.rule
    assert (observation.topic, observation.history, action.topic, action.bins) == ("a.0/y", 2, "b.0/x", 3)
    assert (rule.controller, rule.generations) == ("rule.py:Rule", 1)
    for place in ("agent.reward.0.value", "agent.reward.0.term", "federate_configs.a.name", "start_time"):
        assert f"{place} is a single value" in complaint(given, {place: "text", f"{place}.units": "W"})


def test_a_wrong_override_is_named_as_one():
    assert "overrides: agent.episode.lenght: unknown key. Did you mean 'length'?" in complaint(
        "house", {"agent.episode.lenght": 4}
    )
    assert "agent.actions is a list of 1" in complaint("house", {"agent.actions.3.low": 0})


@pytest.mark.parametrize(
    ("federates", "expected"),
    [
        ({"b": echo("a.0/y", "a.0/y")}, "add multi_input_handling"),
        ({"b": echo("a.1/y")}, "write a.0/y"),
        ({"b": echo("a.y")}, "not a topic.*Did you mean 'a.0/y'"),
        ({"b": echo()}, "no targets, and no action"),
        ({"b": echo("a.0/y", key="y")}, "That is one of its outputs"),
        ({"b": echo("a.0/y", type="string")}, "the port is a double"),
        ({"b": echo("a.0/y", topic="other")}, "the model's port decides"),
        ({"b": {"model": Echo, "subscribes": [reads("a.0/y")] * 2}}, "subscribed twice"),
        ({"b": {"model": Echo, "subscribes": [{"key": "x", "targets": {2: "a.0/y"}}]}}, "instance '2'"),
        ({"b": {"model": "building", "init_state": {"T_inside": 1}}}, "Did you mean 'T_indoor'"),
        ({"b": {"model": Echo, "init_state": {"y": "20,5"}}}, "expected a number"),
        ({"b": {"model": Echo, "parameters": {"initial": {"per_instance": [1, 2]}}}}, "a list of 1"),
        ({"b": {"model": Echo, "parameters": {"initial": {"uniform": [2, 1]}}}}, "low <= high"),
        ({"b": {"model": "building", "parameters": {"heat_loss": {"uniform": [-1, 1]}}}}, "greater than 0"),
        ({"b": {"model": "timeseries"}}, "parameters.path: TimeSeries requires"),
        ({"b": {"model": "no_such_module:Model"}}, "ModuleNotFoundError"),
        ({"b": {"model": "missing.py:Model"}}, "there is no file"),
        ({"b": {"model": "pathlib:Path"}}, "not a subclass"),
        ({"b": {"model": Echo, "startup_sync": {"required_inputs": ["z"]}}}, "no input 'z'"),
        ({"b": {}}, "give it a model"),
        ({"agent": counter()}, "rename this federate"),
    ],
)
def test_mistakes_in_federates(federates, expected):
    assert re.search(expected, complaint(scenario({"a": counter()} | federates)))


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ({"actions": ["plant.0/x", "plant/x"]}, "already fed"),
        ({"actions": [{"topic": "plant.0/x", "low": 1, "high": 1}]}, "must be below"),
        ({"observations": [{"topic": "plant.0/y", "forecast": 2}]}, "cannot be forecast"),
        ({"reward": [{"term": "cost", "power": "plant.0/y", "price": 0.3}]}, "has no units"),
        ({"reward": [{"term": "bnad"}]}, "Did you mean 'band'"),
        ({"reward": [{"term": "band", "value": "plant.0/y"}]}, "a low, a high or both"),
        ({"reward": [{"term": lambda step, gain: 0, "gian": 2}]}, "Did you mean 'gain'"),
        ({"terminate": [{"topic": "plant.0/y"}]}, "below or above"),
        ({"episode": {"length": 2881}}, "at most 2880"),
    ],
)
def test_mistakes_in_the_agent(agent, expected):
    assert re.search(expected, complaint(scenario({"plant": {"model": Echo}}, driving() | agent)))


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)
TOO_LARGE = {
    "bytes": ("#" * 4_000_001, 1),
    "aliases": (BOMB, 1),
    "nesting": ("[" * 1_000_000, 1),
    "federates": (
        HEAD + "federate_configs:\n" + "".join(f"  f{n}: {{model: tariff}}\n" for n in range(20_001)),
        1,
    ),
    "instances": (HEAD + "federate_configs: {a: {model: tariff, n_instances: 1e12}}", 1),
    "copies": (
        HEAD + "federate_configs: {a: {model: heat_pump, n_instances: 100_000}}\n"
        "agent: {observations: [a.*/COP], actions: [a.*/modulation]}",
        100_000,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", TOO_LARGE)
def test_limits_are_refused_under_a_memory_cap(write, case):
    content, copies = TOO_LARGE[case]
    script = f"""
import resource, gymnasium, cosimgym_env
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
gymnasium.make_vec("CosimGym-v0", {copies}, scenario={str(write(content))!r})
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search("ScenarioError: .*limit", ended.stderr)
