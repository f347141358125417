"""A federate of a nested file."""

from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.cosimgym.nested import locations
from cosimgym_env.importers.cosimgym.nested.checkout_models import checkout_parameters, find_entry
from cosimgym_env.importers.cosimgym.nested.connections import columns, subscriptions
from cosimgym_env.importers.cosimgym.nested.section import Section, given
from cosimgym_env.models.catalog import CHECKOUT_MODEL
from cosimgym_env.scenario.schema import Flags, TimingConfig

#: Flags that change no result.
_IGNORED_FLAGS = (
    "terminate_on_error",
    "debugging",
    "strict_config_checking",
    "single_thread_federate",
    "ignore_time_mismatch_warnings",
    "force_logging_flush",
    "dumplog",
    "slow_responding",
)


def translate_federate(name: str, config: Section, folder: Path) -> dict[str, Any]:
    place, origins = ("federate_configs", name), config.problems.origins
    origins[place] = config.place
    config.drop(
        "name", "id", "type", "log_level", "core_name", "core_type", "broker_address", "memory_config"
    )
    streaming = config.part("streaming")
    streaming.allow("stream", reason="values are not mirrored to MQTT")
    streaming.drop("stream_topic_prefix", "every_n_ticks")

    models = config.part("model_configs")
    models.drop("user_defined")
    models.allow("params", reason="the original ignores this key too; write `parameters`")
    instantiation = models.part("instantiation")
    instantiation.drop("prefix", "parallel_execution", "max_paraller_workers", "max_parallel_workers")
    model = instantiation.get("model_name", at=(*place, "model"))
    origins[*place, "n_instances"] = (*instantiation.place, "n_instances")
    count = instantiation.count("n_instances") or 1
    if model is None:
        instantiation.refuse(("model_name",), "this key is required; add it")
        config.problems.drop(place, from_list=False)
    values = {}
    for key in ("parameters", "init_state"):
        origins[*place, key] = (*models.place, key)
        values[key] = _by_instance(models.part(key), count)

    connections = config.part("connections")
    connections.allow("endpoints", reason="federates exchange values only, not messages")
    try:
        entry = find_entry(model, folder)
    except CosimError as error:
        instantiation.refuse(("model_name",), str(error))
        config.problems.drop(place, from_list=False)
        entry = None
    if entry:
        model, values["parameters"] = CHECKOUT_MODEL, checkout_parameters(entry, name, config, folder, place)
    published = columns(connections, model)
    if model == "base_csv_reader":
        origins[*place, "parameters", "columns"] = (*connections.place, "publishes")
        values["parameters"]["columns"] = published
    if model in ("base_csv_reader", "weather_csv_reader") and "csv_path" in values["parameters"]:
        values["parameters"]["csv_path"] = locations.data_file(values["parameters"]["csv_path"], folder)
    if model == "simple_building":
        _start_at_parameter(values, models)
    return given(
        {
            "model": model,
            "n_instances": count if count > 1 else None,
            **values,
            "subscribes": subscriptions(connections, model, count, place),
            "timing_configs": _timing(config.part("timing_configs")),
            "flags": _flags(config.part("flags")),
            **config.pick("startup_sync"),
        }
    )


def _by_instance(section: Section, count: int) -> dict[str, Any]:
    values = {}
    for key in section.data:
        value = section.get(key)
        if isinstance(value, list) and value and len(value) != count:
            section.refuse(
                (key,), f"a list holds a value for each instance: {count} are needed, not {len(value)}"
            )
            value = value[0]  # so that the rest of the federate is still checked
        elif isinstance(value, list) and value:
            value = {"per_instance": value} if count > 1 else value[0]
        if value is not None:
            values[key] = value
    return values


def _start_at_parameter(values: dict[str, dict[str, Any]], models: Section) -> None:
    """The original's building overwrites its initial state with T_initial, even with the default."""
    stated = values["init_state"].pop("T_indoor", None)
    if stated is not None and stated != values["parameters"].get("T_initial", 20):
        models.problems.warn(
            (*models.place, "init_state", "T_indoor"),
            "simple_building starts at its parameter T_initial (20 by default), not at this; make them agree",
        )


def _timing(timing: Section) -> dict[str, Any]:
    timing.drop("timeout", "int_max_iterations")
    return timing.pick(*TimingConfig.model_fields)


def _flags(flags: Section) -> dict[str, Any]:
    flags.drop(*_IGNORED_FLAGS)
    for key in ("forward_compute", "event_triggered"):
        flags.allow(key, reason="every federate steps on its period")
    return {key: value for key, value in flags.pick(*Flags.model_fields).items() if value is not False}
