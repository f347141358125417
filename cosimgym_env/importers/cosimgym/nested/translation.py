"""The top level of a nested file."""

from pathlib import Path
from typing import Any

from cosimgym_env.importers.cosimgym.nested.agent import translate_agent
from cosimgym_env.importers.cosimgym.nested.federates import translate_federate
from cosimgym_env.importers.cosimgym.nested.generations import read_task
from cosimgym_env.importers.cosimgym.nested.section import Section, given
from cosimgym_env.importers.cosimgym.nested.training import translate_training
from cosimgym_env.scenario.problems import Problems
from cosimgym_env.scenario.schema import Scenario

_LEARNING = "reinforcement_learning_config"
#: What translation makes. All other keys of the short form may stand in a nested file too.
_MADE = ("federate_configs", "agent", "agents", "shared_reward", "training")


def is_nested(data: dict[Any, Any]) -> bool:
    return "federations" in data or _LEARNING in data


def is_short_key(dotted: str) -> bool:
    """Whether an override addresses something that exists only once the file is translated."""
    return dotted.partition(".")[0] in (*_MADE, "real_period", "evaluation")


def translate(data: dict[Any, Any], folder: Path, problems: Problems) -> dict[str, Any]:
    """The short form. What it cannot express becomes a problem, and `problems` learns where each key was."""
    top = Section(data, (), problems)
    top.drop("version", "scenario_description", "description", "log_level", "memory_config")
    top.drop("multi_computer_config")
    top.allow("multi_computer", reason="give federates `placement: remote` in the short form")
    short = given({"name": top.get("scenario_name", at=("name",))})
    short |= top.pick(*(key for key in Scenario.model_fields if key not in _MADE))

    federates: dict[str, Any] = {}
    federations: dict[str, str] = {}
    problems.origins["federate_configs",] = ("federations",)
    for federation, section in top.part("federations").parts().items():
        section.drop("name", "broker_config", "log_level")
        for name, config in section.part("federate_configs").parts().items():
            if name in federates:
                config.refuse(
                    (), f"{federations[name]} has this federate too, and topics are global; rename one"
                )
            federates[name], federations[name] = translate_federate(name, config, folder), federation
    short["federate_configs"] = federates

    if learning := top.part(_LEARNING):
        task = read_task(learning)
        default = short.get("synchronization", {})
        default = default.get("default_subscription_causality") if isinstance(default, dict) else None
        short["agent"] = translate_agent(task, federates, federations, default or "same_step", folder)
        short["training"] = translate_training(task, folder)
        if task.tests and isinstance(evaluation := short.get("evaluation", {}), dict):
            short["evaluation"] = {"episodes": task.tests} | evaluation
    top.refuse_the_rest()
    return _with_common_period(short)


def _with_common_period(short: dict[str, Any]) -> dict[str, Any]:
    """A period that all federates share is said once, at the top."""
    configs = list(short["federate_configs"].values())
    periods = [config.get("timing_configs", {}).get("real_period") for config in configs]
    if not periods or not all(type(each) is int and each == periods[0] > 0 for each in periods):
        return short
    for config in configs:
        del config["timing_configs"]["real_period"]
        if not config["timing_configs"]:
            del config["timing_configs"]
    short.get("agent", {}).pop("real_period", None)
    short["real_period"] = periods[0]
    return {key: short[key] for key in Scenario.model_fields if key in short}
