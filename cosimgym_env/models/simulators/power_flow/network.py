"""Loads a pandapower network. The result is cached, so nobody may change it."""

import inspect
import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosimgym_env.errors import ParameterError, check_file, suggest
from cosimgym_env.model_api import require

if TYPE_CHECKING:
    from pandapower import pandapowerNet


@dataclass(frozen=True, eq=False)
class Network:
    """A `pandapowerNet` that can be a key in a cache."""

    net: "pandapowerNet"


def load_network(name: str | None, path: Path | None) -> Network:
    if name is not None and path is None:
        return _from_collection(name)
    if path is None or name is not None:
        raise ParameterError(
            "network", "give either `network` (a name from pandapower.networks) or `path` (a JSON file)"
        )
    check_file(path)
    return _from_file(path, path.stat().st_mtime_ns)


def refuse_text_for_numbers(network: Network) -> None:
    """Call this once a power flow has failed: text does no harm in the many columns that it does not read."""
    if found := [f"{place} is {text!r}" for place, text in islice(_texts(network.net, "iuf"), 3)]:
        raise ParameterError("path", f"the network has text where numbers belong: {'; '.join(found)}")


def _texts(net: "pandapowerNet", kinds: str) -> Iterator[tuple[str, str]]:
    """The place and content of each text in a column that should have one of these kinds of NumPy type."""
    for table, empty in require("pandapower", "grid").create_empty_network().items():
        if table.startswith(("_", "res_")) or not hasattr(empty, "dtypes"):
            continue
        for column, dtype in empty.dtypes.items():
            if dtype.kind in kinds and column in net.get(table, ()):
                for index, value in net[table][column].items():
                    if isinstance(value, str):
                        yield f"{column} of {table} {index}", value


@lru_cache(maxsize=8)
def _from_collection(name: str) -> Network:
    collection = require("pandapower.networks", "grid")
    builders = {
        each: builder
        for each, builder in inspect.getmembers(collection, inspect.isfunction)
        if builder.__module__.startswith(collection.__name__) and _needs_no_arguments(builder)
    }
    if name not in builders:
        hint = "A file is given as `path`." if name.endswith(".json") else suggest(name, builders)
        raise ParameterError("network", f"pandapower has no network '{name}'. {hint}")
    # The Kerber networks draw their cable types, and every process must get the same grid.
    state = random.getstate()
    random.seed(0)
    # Some builders run a power flow of their own.
    notices = logging.getLogger("pandapower.auxiliary")
    notices.addFilter(_is_not_about_numba)
    try:
        return Network(builders[name]())
    finally:
        notices.removeFilter(_is_not_about_numba)
        random.setstate(state)


def _is_not_about_numba(record: logging.LogRecord) -> bool:
    return "numba" not in record.getMessage()


def _needs_no_arguments(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(each.default is not each.empty or each.kind is each.VAR_KEYWORD for each in parameters)


@lru_cache(maxsize=8)
def _from_file(path: Path, _modified: int) -> Network:
    pandapower = require("pandapower", "grid")
    advice = "Save the network with pandapower.to_json."
    try:
        net = pandapower.from_json(str(path))
    except Exception as error:  # pandapower raises anything from UserWarning to AttributeError
        raise ParameterError("path", f"pandapower cannot read {path.name}: {error}. {advice}") from error
    if not isinstance(net, pandapower.pandapowerNet):
        raise ParameterError("path", f"{path.name} holds no pandapower network. {advice}")
    for place, text in _texts(net, "b"):
        if text and text.lower() not in ("true", "yes", "1"):
            raise ParameterError(
                "path", f"{place} is the text {text!r}, which pandapower takes as true. Write True or False."
            )
    if not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any()):
        raise ParameterError("path", f"{path.name} has no slack bus. Add one with create_ext_grid.")
    # These options are for a series of power flows: they carry one into the next, or leave results out.
    net.user_pf_options = {
        name: value
        for name, value in net.user_pf_options.items()
        if name not in ("recycle", "only_v_results") and not (isinstance(value, str) and value == "results")
    }
    return Network(net)
