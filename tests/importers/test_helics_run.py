"""`cosimgym convert` on the runner files of `helics run`."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import helics
import pytest
import yaml

from cosimgym_env import ScenarioManager
from cosimgym_env.cli import main
from paths import TESTS
from toys import act

WATERWORKS = Path(__file__).with_name("samples") / "waterworks"


@pytest.fixture
def waterworks(tmp_path):
    return shutil.copytree(WATERWORKS, tmp_path / "waterworks") / "runner.json"


@pytest.fixture
def runner(tmp_path):
    """Writes a runner file with a program for each config."""

    def write(broker=None, **configs):
        federates = [{"name": name, "exec": f"./{name} {name}.json"} for name in configs]
        federates += [{"name": "broker", "exec": f"helics_broker {broker}"}] if broker else []
        for name, config in configs.items():
            (tmp_path / f"{name}.json").write_text(json.dumps({"period": 60} | config))
        (tmp_path / "runner.json").write_text(json.dumps({"federates": federates}))
        return tmp_path / "runner.json"

    return write


def convert(path, *options):
    target = path.parent.parent / f"{path.parent.name}.yaml"
    assert main(["convert", str(path), "--duration=10min", "-o", str(target), *options]) == 0
    return target


def converted(path, *options):
    return yaml.safe_load(convert(path, *options).read_text())


@contextmanager
def in_helics(config):
    name = uuid4().hex
    own = {"coretype": "inproc", "corename": name, "coreinitstring": f"--autobroker --broker={name}-broker"}
    federate = helics.helicsCreateCombinationFederateFromConfig(json.dumps(own | config))
    try:
        yield federate
    finally:
        federate.disconnect()


def expected_volumes():
    """The waterworks in plain Python: the litres at the end of each minute."""
    volumes, flow = [100.0], 0
    for minute in range(1, 11):
        volumes.append(volumes[-1] + 60 * (flow - 0.5))
        if minute % 2 == 0:  # the pump reports the volume of the minute before
            flow = 2 if volumes[-2] < 80 else 0
    return volumes[1:]


def test_the_scenario_has_each_programs_command_and_ports(waterworks):
    found = converted(waterworks, "--agent=dispatcher", "--bounds", "0", "2", "--sends=integer")
    assert (found["real_period"], found["time_unit"]) == ("60s", "1s")
    tank, pump = found["federate_configs"].values()
    assert (tank["command"], tank["directory"]) == (["python", "-u", "tank.py"], "plant")
    assert tank["env"] == {"DEMAND": "0.5"}
    port = {"type": "double", "default": 0, "published_at": "end"}
    assert tank["publishes"] == [{"key": "volume", "topic": "tank/volume", "units": "L"} | port]
    route = {"endpoint": "pump/radio", "type": "double"}
    assert pump["publishes"][1] == {"key": "radio", "destination": "dispatcher/desk"} | route | port
    assert pump["subscribes"] == [
        {"key": "radio_in", "source": "dispatcher/desk", "send": "reply", "low": 0, "high": 2}
        | route
        | {"type": "integer"}
    ]
    assert (found["agent"]["observations"], found["agent"]["actions"]) == (
        ["pump.0/radio"],
        ["pump.0/radio_in"],
    )


@pytest.mark.slow
def test_the_federation_runs_as_it_is(waterworks):
    frame = ScenarioManager(convert(waterworks)).run(seed=0).frame
    assert list(frame["tank.0/volume"]) == pytest.approx(expected_volumes())
    assert (waterworks.parent / "plant" / "tank.log").is_file()


def test_an_agent_with_the_dispatchers_rule_gives_the_same_volumes(waterworks, make):
    observations = "agent.observations=[pump.0/radio, tank.0/volume]"
    env = make(convert(waterworks, "--agent=dispatcher", "--set", observations))
    observation, volumes = env.reset()[0], []
    for _ in range(10):
        observation, _, _, truncated, _ = env.step(act(2 if observation[0] < 0.08 else 0))
        volumes.append(observation[1])
    assert truncated
    assert volumes == pytest.approx(expected_volumes())


@pytest.mark.slow
def test_an_agent_in_place_of_the_pump_reads_in_its_units_and_talks_to_the_dispatcher(waterworks, make):
    env = make(convert(waterworks, "--agent=pump"))
    assert env.unwrapped.action_names == ["tank.0/flow", "dispatcher.0/desk_in"]
    env.reset()
    steps = [env.step(act(flow, report))[0] for flow, report in [(1, 0.5), (0, 0.01), (2, 0.5)]]
    assert [list(each) for each in steps] == [
        pytest.approx(each) for each in [(0.13, 0), (0.1, 2), (0.19, 0)]
    ]


def test_periods_and_named_inputs(runner, capsys):
    path = runner(
        plant={"period": 90, "inputs": [{"name": "valve", "type": "int"}], "publications": [{"key": "y"}]},
        control={
            "period": {"value": 1, "units": "min"},
            "publications": [{"key": "u", "targets": "plant/valve"}],
            "subscriptions": [{"key": "plant/y"}],
        },
    )
    plant = converted(path, "--agent=control")["federate_configs"]["plant"]
    assert plant["timing_configs"] == {"real_period": "30s"}
    assert (plant["subscribes"][0]["input_name"], plant["subscribes"][0]["type"]) == (
        "plant/valve",
        "integer",
    )
    assert "plant steps every 90 s" in capsys.readouterr().err


def test_the_broker_is_where_the_programs_look_for_it(runner, capsys):
    path = runner("-f 3 -t tcp --port=23600", a={"core_type": "tcp", "publications": [{"key": "y"}]}, b={})
    assert converted(path)["broker"] == {"core_type": "tcp", "port": 23600}
    assert "waits for 3 federates, but 2 were found" in capsys.readouterr().err


PLANT = {"publications": [{"key": "y"}], "subscriptions": [{"key": "control/u"}]}
CONTROL = {"publications": [{"key": "u"}], "subscriptions": [{"key": "plant/y"}]}


@pytest.mark.parametrize(
    ("keys", "broker"),
    [
        ({"core": "TCP"}, {"core_type": "tcp"}),
        ({"core": "my core", "Core_Type": "ZeroMQ"}, None),
        ({"port": 23600}, {"port": 23600}),
        ({"port": 23700, "broker_port": 23600}, {"port": 23600}),
        ({"broker": {"host": "127.0.0.1", "port": 23600}}, {"port": 23600}),
        ({"core": {"broker_port": 23600}}, {"port": 23600}),
        ({"helics": {"coreInitString": "--broker=tcp://127.0.0.1:23600"}}, {"port": 23600}),
    ],
)
def test_each_way_to_name_the_broker(runner, keys, broker):
    assert converted(runner(plant=PLANT | keys)).get("broker") == broker


@pytest.mark.parametrize(
    "keys",
    [
        {"default_global": True},
        {"defaultglobal": True, "publications": [{"key": "y"}, {"key": "z", "global": False}]},
        {"Separator": ".", "publications": [{"key": "y", "Global": True}]},
        {"interfaces": {"publications": [{"name": "inner"}]}},
        {"defaultglobal": True, "helics": {"publications": [{"key": "inner"}]}},
    ],
)
def test_topics_are_those_that_helics_registers(runner, keys):
    config = {"name": "plant", "publications": [{"key": "y"}]} | keys
    found = converted(runner(plant=config))["federate_configs"]["plant"]["publishes"]
    with in_helics(config) as federate:
        assert [each["topic"] for each in found] == list(federate.publications)


@pytest.mark.parametrize("keys", [{"time_delta": 150}, {"delta": "2 min"}, {"Time_Delta": 150}])
def test_the_agent_steps_as_helics_lets_the_replaced_program(runner, keys):
    path = convert(runner(plant=PLANT, control=CONTROL | keys), "--agent=control")
    plan = ScenarioManager(path).plan
    with in_helics({"name": "control", "period": 60} | keys) as federate:
        federate.enter_executing_mode()
        assert plan.seconds(plan.federates["agent"].period) == federate.request_time(60)


@pytest.mark.slow
@pytest.mark.parametrize(("delay", "minutes"), [(60, 1), (61, 2), (180, 3)])
def test_an_action_arrives_when_the_replaced_programs_value_would(runner, make, delay, minutes):
    """HELICS gives a value at the reader's first grant that is at least the delay later."""
    tank = {"name": "tank", "publications": [{"key": "plant/level", "global": True}]}
    tank["subscriptions"] = [{"key": "valve/flow"}]
    valve = {
        "output_delay": delay,
        "publications": [{"key": "flow"}],
        "subscriptions": [{"key": "plant/level"}],
    }
    command = [sys.executable, str(TESTS / "federation" / "plain_helics_tank.py"), "{broker}"]
    path = convert(runner(tank=tank, valve=valve), "--agent=valve")
    env = make(path, overrides={"federate_configs.tank.command": command})
    env.reset()
    assert [env.step(act(1))[0][0] for _ in range(minutes)] == [0] * (minutes - 1) + [1]


def test_no_key_is_left_out_without_a_note(runner, capsys):
    reader = {"key": "plant/y", "default": 5, "info": "the level", "multi_input_handling_method": "sum"}
    keys = {"stoptime": 90, "input_delay": 120, "log_level": "warning", "subscriptions": [reader]}
    plant = PLANT | {"default_global": True, "real_time": True, "period": 600}
    found = converted(
        runner("-f2 --terminate_on_error", plant=plant, control=CONTROL | keys), "--agent=control"
    )
    assert (found["agent"]["timing_configs"], found["step_timeout"]) == ({"input_delay": "120s"}, "720s")
    notes = capsys.readouterr().err
    assert "control.json sets `default`, `multi_input_handling_method`, `stoptime`. " in notes
    assert "HELICS ignores `default_global` in plant.json" in notes
    assert "options of the runner's: terminateonerror." in notes


def test_a_config_that_is_not_found_can_be_named(waterworks, capsys):
    config = waterworks.with_name("dispatcher.json").rename(waterworks.parent.parent / "elsewhere.json")
    assert main(["convert", str(waterworks), "--agent=dispatcher"]) == 1
    assert "--config dispatcher=FILE" in capsys.readouterr().err
    found = converted(waterworks, "--agent=dispatcher", f"--config=dispatcher={config}")
    assert found["agent"]["actions"] == ["pump.0/radio_in"]


@pytest.mark.parametrize(
    ("configs", "options", "message"),
    [
        ({"plant": {}}, ["--agent=plnat"], "Did you mean 'plant'"),
        ({"a": {}, "b": {}}, ["--agent=a"], "the agent would have no action"),
        ({"a": {"core_type": "udp"}}, [], "it is udp in a.json"),
        ({"a": {"broker_port": 23600}, "b": {"brokerPort": 23700}}, [], "23600 in a.json, 23700 in b.json"),
        ({"a": {"broker": {"key": "k"}}}, [], "has a broker key or encryption"),
        ({"a": {"period": "soon"}}, [], "`period` is 'soon'"),
        ({"a": {"publications": {"key": "y"}}}, [], "`publications` must be a list"),
        ({"a": {}}, ["--sends=boolean"], "add --agent"),
        ({"a": {}}, ["--config=a"], "write FEDERATE=FILE"),
    ],
)
def test_what_cannot_be_converted_is_an_error(runner, capsys, configs, options, message):
    assert main(["convert", str(runner(**configs)), *options]) == 1
    assert message in capsys.readouterr().err


def test_a_runners_options_are_refused_for_another_scenario(capsys):
    assert main(["convert", str(WATERWORKS.with_name("barn.yaml")), "--agent=barn"]) == 1
    assert "--agent is for a JSON runner file" in capsys.readouterr().err
