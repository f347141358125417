"""Ports that are HELICS endpoints, and messages between foreign programs."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from cosimgym_env import FederateError, ScenarioError, ScenarioManager, StartupSyncError
from cosimgym_env.federation.foreign.endpoints import format_message, parse_message
from cosimgym_env.federation.helics_api import HelicsFederate
from toys import Counter, act, echo, run, scenario

SCRIPT = str(Path(__file__).with_name("plain_helics_messages.py"))


def program(name, endpoints, messages=(), filters=(), **keys):
    config = {
        "name": name,
        "period": 60,
        "endpoints": [{"name": each, "global": True} for each in endpoints],
        "filters": list(filters),
    }
    command = [sys.executable, SCRIPT, json.dumps(config), json.dumps(list(messages))]
    return {"command": command, "log_file": "{name}.log", **keys}


def heard(folder, name, endpoint):
    """The minute and the text of each message that a program has read at an endpoint in its last episode."""
    lines = (folder / f"{name}.log").read_text().rpartition(" ---\n")[2].splitlines()
    rows = [json.loads(line) for line in lines if line.startswith("[") and line[1].isdigit()]
    return [(minute, text) for minute, at, _, text in rows if at == endpoint]


def from_meter(key, **keys):
    return {"key": key, "endpoint": "meter", "destination": "office", **keys}


def delay(seconds, **targets):
    return {
        "name": "slow",
        "operation": "delay",
        "properties": {"name": "delay", "value": seconds},
        **targets,
    }


def test_messages_become_values_and_a_model_sends_messages(tmp_path, warned):
    texts = [(0, "1.5"), (2, "7"), (2, " -2e1\n"), (4, "3")]
    messages = [(minute, "meter", "office", text) for minute, text in texts] + [(1, "lamp", "office", "on")]
    meter = program(
        "meter",
        ["meter", "lamp", "bell"],
        messages,
        publishes=[from_meter("power", units="kW"), from_meter("count", receive="count")],
        subscribes=[
            {"key": "minute", "endpoint": "lamp", "targets": ["clock.0/y"]},
            {"key": "tone", "endpoint": "bell", "targets": ["clock.0/y"], "scale": 0, "send": "on_change"},
        ],
    )
    meter["publishes"].append(from_meter("texts", receive="all"))
    federates = {
        "meter": meter,
        "clock": {"model": Counter, "timing_configs": {"real_period": 120}},
        "reader": echo("meter.0/power") | {"parameters": {"units": "MW"}},
    }
    values = run(federates, 5, time_unit="1s", folder=str(tmp_path))
    assert values["meter.0/power"] == [1.5, 1.5, -20, -20, 3]
    assert values["reader.0/y"] == pytest.approx([0.0015, 0.0015, -0.02, -0.02, 0.003])
    assert values["meter.0/count"] == [1, 1, 3, 3, 4]
    assert list(map(json.loads, values["meter.0/texts"])) == [["1.5"], [], ["7", " -2e1\n"], [], ["3"]]
    assert heard(tmp_path, "meter", "lamp")[:3] == [(1, "0"), (3, "2"), (5, "4")]
    assert heard(tmp_path, "meter", "bell") == [(1, "0")]
    assert any("No port reads the messages from 'lamp' to 'office'" in each for each in warned())


@pytest.fixture
def office(make, tmp_path):
    """The agent reads a meter's messages, and sends to three endpoints in the three ways."""
    ways = {"meter": "reply", "lamp": "each_step", "bell": "on_change"}
    meter = program(
        "meter",
        ways,
        [(1, "meter", "office", "10"), (3, "meter", "office", "20"), (3, "meter", "office", "30")],
        publishes=[from_meter("power", default=0, published_at="end")],
        subscribes=[
            {"key": name, "endpoint": name, "source": "office", "send": way, "low": 0, "high": 9}
            for name, way in ways.items()
        ],
    )
    agent = {
        "observations": ["meter.0/power"],
        "actions": [f"meter.0/{name}" for name in ways],
        "normalize_actions": False,
    }
    return make(scenario({"meter": meter}, agent, ticks=6, time_unit="1s", folder=str(tmp_path)))


def test_gateways_query_the_federation_one_at_a_time(office, monkeypatch):
    """Two queries at once hang in about one start of forty."""
    query, order = HelicsFederate._cores, []

    def slow_query(federate, *question):
        order.append(federate)
        time.sleep(0.05)
        answer = query(federate, *question)
        order.append(federate)
        return answer

    monkeypatch.setattr(HelicsFederate, "_cores", slow_query)
    office.reset()
    assert len(set(order)) == 2
    assert order == sorted(order, key=order.index)


def test_the_agent_receives_and_sends_messages(office, tmp_path):
    assert office.reset()[0] == [0]
    observations = [office.step(act(value, value, value))[0][0] for value in (1, 2.5, 2.5, 4, 4, 0)]
    assert observations == [10, 10, 30, 30, 30, 30]
    assert heard(tmp_path, "meter", "lamp") == [
        (1, "1"),
        (2, "2.5"),
        (3, "2.5"),
        (4, "4"),
        (5, "4"),
        (6, "0"),
    ]
    assert heard(tmp_path, "meter", "bell") == [(1, "1"), (2, "2.5"), (4, "4"), (6, "0")]
    assert heard(tmp_path, "meter", "meter") == [(2, "2.5"), (4, "4"), (4, "4")]


@pytest.mark.slow
def test_a_restore_sends_the_same_messages_again(office, tmp_path):
    office.reset()
    for value in (1, 2, 2):
        office.step(act(value, value, value))
    state = office.unwrapped.snapshot()
    office.step(act(9, 9, 9))
    assert office.unwrapped.restore(state)[0] == [30]
    office.step(act(2, 2, 2))
    assert heard(tmp_path, "meter", "bell") == [(1, "1"), (2, "2")]
    assert heard(tmp_path, "meter", "meter") == [(2, "2"), (4, "2"), (4, "2")]


@pytest.mark.slow
def test_a_programs_filter_delays_messages_to_another_program_and_to_a_port(tmp_path):
    messages = [(1, "meter", "display", "hello"), (1, "meter", "office", "5"), (2, "display", "meter", "hi")]
    federates = {
        "meter": program(
            "meter",
            ["meter"],
            messages[:2],
            [delay(90, source_targets="meter")],
            publishes=[from_meter("power", default=0)],
        ),
        "display": program("display", ["display"], messages[2:]),
    }
    values = run(federates, 6, time_unit="1s", folder=str(tmp_path))
    assert values["meter.0/power"] == [0, 0, 0, 5, 5, 5]
    assert heard(tmp_path, "display", "display") == [(3, "hello")]
    assert [text for _, text in heard(tmp_path, "meter", "meter")] == ["hi"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("port", "error", "message"),
    [
        (from_meter("power", default=0), FederateError, r"'power'.*from 'meter' at HELICS time 60 is 'high'"),
        (from_meter("power", default=0, endpoint="metre"), StartupSyncError, "no endpoint 'metre'.*'meter'"),
    ],
)
def test_a_port_that_does_not_fit_the_program_is_named(tmp_path, port, error, message):
    meter = program("meter", ["meter"], [(1, "meter", "office", "high")], publishes=[port])
    with pytest.raises(error, match=message):
        run({"meter": meter}, 3, time_unit="1s", folder=str(tmp_path))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"publishes": [{"key": "a", "endpoint": "meter"}]}, "add `destination`"),
        ({"publishes": [{"key": "a", "receive": "all"}]}, "only to a port with an `endpoint`"),
        ({"publishes": [from_meter("a", topic="b")]}, "carries messages, not published values"),
        ({"publishes": [from_meter("a", receive="count", units="W")]}, "decides what the port holds"),
        ({"publishes": [from_meter("a", destination="meter")]}, "'meter' is an endpoint of meter"),
        ({"publishes": ["a"], "subscribes": [{"key": "b", "topic": "meter/a"}]}, "gets it directly"),
        ({"directory": "nowhere"}, "there is no folder"),
        ({"command": None, "model": Counter, "env": {"A": "1"}}, "only to a `command`"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ScenarioError, match=message):
        ScenarioManager(scenario({"meter": {"command": ["meter"]} | keys, "clock": {"model": Counter}}))


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("double", 1.0, "1"),
        ("double", 1e-7, "1e-07"),
        ("integer", 12, "12"),
        ("boolean", True, "1"),
        ("string", " é ", " é "),
        ("complex", 1 - 2j, "1-2j"),
        ("complex", 2j, "0+2.0j"),
        ("vector", [1.0, 2.5], "[1.0, 2.5]"),
    ],
)
def test_a_value_and_its_text(kind, value, text):
    assert format_message(value, kind) == text
    np.testing.assert_equal(parse_message(text.encode() + b"\0", kind), value)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("double", b"1,5"),
        ("double", b"nan"),
        ("double", b""),
        ("integer", b"1.5"),
        ("integer", b"inf"),
        ("boolean", b"2"),
        ("vector", b"3"),
        ("vector", b'"12"'),
        ("string", b"\xff"),
    ],
)
def test_a_text_that_is_not_of_the_type_is_refused(kind, data):
    with pytest.raises(ValueError, match=r"where `type` is|not UTF-8"):
        parse_message(data, kind)


@pytest.mark.slow
def test_a_program_that_only_sends_messages_must_not_leave_early(tmp_path):
    code = """
import helics as h
federate = h.helicsCreateCombinationFederateFromConfig('{"name": "m", "period": 60}')
endpoint = federate.register_global_endpoint("meter")
federate.enter_executing_mode()
federate.request_time(60)
federate.disconnect()
"""
    ports = [from_meter("count", receive="count")]
    with pytest.raises(FederateError, match="has left HELICS"):
        run({"m": {"command": [sys.executable, "-c", code], "publishes": ports}}, 30, time_unit=1)
