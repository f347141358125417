"""The `agent` block for a nested file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.cosimgym.checkout.catalog import Catalog
from cosimgym_env.importers.cosimgym.nested import locations
from cosimgym_env.importers.cosimgym.nested.generations import Entry, Task
from cosimgym_env.importers.cosimgym.nested.section import given
from cosimgym_env.model_api.durations import to_seconds
from cosimgym_env.models.catalog import CHECKOUT_MODEL

_SPACES = ("box", "discrete", "multidiscrete")
_ROLES = ("state", "extra")


def translate_agent(
    task: Task, federates: dict[str, Any], federations: dict[str, str], causality: str, folder: Path
) -> dict[str, Any]:
    """`federations` gives each federate's, and `causality` is that of subscriptions that state none."""
    problems = task.root.problems
    actions: list[Any] = []
    driven = set()
    for entry in task.actions:
        with problems.at(entry.place):
            federate, topic = _locate(entry.key, federations)
            driven.add(federate)
            bounds = _catalog_bounds(federates[federate], topic, folder)
            actions.append(_shortest({"topic": topic, **_range(entry, bounds)}))
            problems.origins["agent", "actions", len(actions) - 1] = entry.place

    reached = _reached(driven, federates, causality)
    observations: list[Any] = []
    topics = {}
    for entry in task.observations:
        with problems.at(entry.place):
            federate, topics[entry.key] = _locate(entry.key, federations)
            if _one_of(entry, "role", _ROLES) == "state":
                # The original's default is same_step, which for an effect of the action would be a cycle.
                default = None if federate in reached else "same_step"
                observation = {
                    "topic": topics[entry.key],
                    "causality": entry.settings.get("causality", default),
                    "history": entry.settings.get("history") or None,
                }
                observations.append(_shortest(observation))
                problems.origins["agent", "observations", len(observations) - 1] = entry.place

    for key, entries, made in (
        ("observations", task.observations, observations),
        ("actions", task.actions, actions),
    ):
        if entries and not made and problems:
            problems.drop(("agent", key), from_list=False)
    return given(
        {
            "observations": observations,
            "actions": actions,
            "reward": _reward(task, topics, folder),
            "episode": task.episode,
            "real_period": _shortest_period([federates[name] for name in sorted(driven)]),
            "normalize_actions": False,
        }
    )


def _locate(key: str, federations: dict[str, str]) -> tuple[str, str]:
    """The federate and the topic of federation.federate.instance.key, whose names may hold dots."""
    prefixes = {f"{federation}.{name}": name for name, federation in federations.items()}
    for prefix, name in prefixes.items():
        instance, _, port = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(f"{prefix}.") and instance.isdecimal() and port:
            return name, f"{name}.{instance}/{port}"
    candidates = [f"{prefix}.0.{key.rpartition('.')[2]}" for prefix in prefixes]
    raise CosimError(
        f"'{key}' is not a federation.federate.instance.key of this file. {suggest(key, candidates)}"
    )


def _one_of(entry: Entry, setting: str, choices: tuple[str, ...]) -> str:
    value = entry.settings.get(setting, choices[0])
    if value not in choices:
        raise CosimError(f"the {setting} '{value}' is not supported. {suggest(value, choices)}")
    return value


def _catalog_bounds(federate: dict[str, Any], topic: str, folder: Path) -> list[Any]:
    """An input's bounds in the checkout's catalog. Whole ones are integers, which give the number of bins."""
    if federate.get("model") != CHECKOUT_MODEL:
        return [None, None]
    entry = Catalog(folder / federate["parameters"]["catalog"]).entry(federate["parameters"]["model_name"])
    bounds = entry.bounds("inputs", topic.partition("/")[2])
    return [int(each) if isinstance(each, float) and each.is_integer() else each for each in bounds]


def _range(action: Entry, default_bounds: list[Any]) -> dict[str, Any]:
    bounds, bins = action.settings.get("bounds", default_bounds), action.settings.get("bins")
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise CosimError(f"an action's bounds are [low, high], but got {bounds!r}")
    if _one_of(action, "space", _SPACES) == "box":
        bins = None
    elif bins is None and all(type(each) is int for each in bounds):
        bins = bounds[1] - bounds[0] + 1
    elif bins is None:
        raise CosimError("a discrete action needs its number of bins; add it")
    return {"low": bounds[0], "high": bounds[1], "bins": bins}


def _shortest(block: dict[str, Any]) -> str | dict[str, Any]:
    """The topic alone, if the block says nothing else."""
    return given(block) if len(given(block)) > 1 else block["topic"]


def _reached(driven: set[str], federates: dict[str, Any], causality: str) -> set[str]:
    """The federates that an action reaches within its own step."""
    readers: dict[str, set[str]] = {}
    for name, config in federates.items():
        for each in config.get("subscribes", ()):
            if each.get("causality", causality) != "same_step":
                continue
            for topic in _topics(each["targets"]):
                head = topic.partition("/")[0]
                readers.setdefault(head if head in federates else head.rpartition(".")[0], set()).add(name)
    reached, pending = set(driven), list(driven)
    while pending:
        fresh = readers.get(pending.pop(), set()) - reached
        reached |= fresh
        pending += fresh
    return reached


def _topics(targets: object) -> list[str]:
    if not isinstance(targets, dict | list):
        return [str(targets)]
    return [
        topic
        for each in (targets.values() if isinstance(targets, dict) else targets)
        for topic in _topics(each)
    ]


def _shortest_period(driven: list[dict[str, Any]]) -> Any:
    """The agent acts as often as the quickest federate that it drives."""
    periods = [config.get("timing_configs", {}).get("real_period") for config in driven]
    with suppress(ValueError):  # validation reports a bad period where it stands
        shortest = min(periods, key=to_seconds, default=None)
        return shortest if to_seconds(shortest) > 0 else None
    return None


def _reward(task: Task, topics: dict[str, str], folder: Path) -> list[dict[str, Any]]:
    problems = task.root.problems
    if task.reward:
        with problems.at(problems.origins["agent", "reward", 0]):
            term = f"original:{locations.function(task.reward, folder)}"
            uses, keys = list(dict.fromkeys(topics.values())), [each.key for each in task.actions]
            return [{"term": term, "uses": uses, "obs": topics, "action": keys}]
    return []
