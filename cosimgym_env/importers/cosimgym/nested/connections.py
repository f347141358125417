"""What a federate of a nested file publishes and subscribes to."""

from typing import Any

from cosimgym_env.importers.cosimgym.nested.section import Section, given
from cosimgym_env.scenario.problems import Place

_SPELLINGS = {
    **dict.fromkeys(("°c", "ºc", "c", "degc", "deg_c", "celsius"), "degC"),
    **dict.fromkeys(("watt", "watts"), "W"),
    **dict.fromkeys(("", "-", "1", "none", "dimensionless"), None),
}
#: The units in which the original's models compute, whatever a file declares.
_FIXED_UNITS = {"T_ext": "degC", "T_indoor": "degC", "Q_heat": "W", "P_elec": "W"}
_WITH_FIXED_UNITS = ("simple_building", "simple_heatpump", "simple_pid_controller", "weather_csv_reader")


def columns(connections: Section, model: Any) -> dict[str, str | None]:
    """The units of each publication."""
    ports = [_port(each, model) for each in connections.listed("publishes")]
    return {key: units for key, units in ports if key}


def ports(connections: Section, side: str) -> list[dict[str, Any]]:
    """The key, type and units of each entry under `subscribes` or `publishes`."""
    found = []
    for each in connections.listed(side):
        key, units = _port(each, None)
        if key:
            found.append(given({"key": key, "type": each.get("type"), "units": units}))
    return found


def subscriptions(connections: Section, model: Any, count: int, federate: Place) -> list[dict[str, Any]]:
    """Those that have targets. The others are for actions to drive, which needs no entry."""
    found: list[dict[str, Any]] = []
    for each in connections.listed("subscribes"):
        key, _ = _port(each, model)
        targets, causality = each.get("targets"), each.get("causality")
        handling = _handling(each, targets, count)
        if key and targets:
            each.problems.origins[*federate, "subscribes", len(found)] = each.place
            found.append(
                given(
                    {"key": key, "targets": targets, "causality": causality, "multi_input_handling": handling}
                )
            )
    return found


def _port(port: Section, model: Any) -> tuple[str | None, str | None]:
    port.drop("type")
    key, written = port.get("key"), str(port.get("units") or "").strip()
    if key is None:
        port.refuse(("key",), "this key is required; add it")
        return None, None
    units, fixed = _SPELLINGS.get(written.lower(), written), _FIXED_UNITS.get(str(key))
    if model in _WITH_FIXED_UNITS and fixed and units not in (None, fixed):
        port.refuse(("units",), f"'{written}' is not supported: {model} has {key} in {fixed}; write that")
    return str(key), units


def _handling(subscription: Section, targets: Any, count: int) -> Any:
    """The one word that holds for every instance with several targets."""
    written = subscription.get("multi_input_handling")
    by_instance = targets if isinstance(targets, dict) else {None: targets}
    several = [
        instance
        for instance, topics in by_instance.items()
        if (isinstance(topics, list) and len(topics) > 1) or ".*/" in str(topics)
    ]
    if not several:
        return written if written == "vectorize" else None
    if not isinstance(written, dict):
        return written or "sum"
    words = {str(instance): str(word or "sum") for instance, word in written.items()}
    # One more instance than the mapping names is enough to meet the default.
    instances = range(min(count, len(words) + 1)) if several == [None] else several
    used = sorted({words.get(str(instance), "sum") for instance in instances})
    if len(used) > 1:
        subscription.refuse(
            ("multi_input_handling",),
            f"{' and '.join(used)} in one subscription are not supported; give each a federate of its own",
        )
    return used[0]
