"""A federate whose model is in the catalog of the checkout that a nested file lies in."""

from pathlib import Path
from typing import Any

from cosimgym_env.errors import suggest
from cosimgym_env.importers.cosimgym.checkout.catalog import SECTIONS, Catalog, CatalogEntry
from cosimgym_env.importers.cosimgym.nested import locations
from cosimgym_env.importers.cosimgym.nested.connections import ports
from cosimgym_env.importers.cosimgym.nested.section import Section, given
from cosimgym_env.models.catalog import catalog as built_in_catalog
from cosimgym_env.scenario.problems import Place

#: The checksums of the original's models that the built-in models of the same names are equal to.
_BUILT_IN = {
    "base_csv_reader": "3be01f2daeb969f7",
    "simple_building": "5952cd3b5cc3e00d",
    "simple_heatpump": "ab9429c45d8b41ac",
    "simple_pid_controller": "5cdb90c0a07d54e3",
    "weather_csv_reader": "aaca265dda0a9c24",
}


def find_entry(name: object, folder: Path) -> CatalogEntry | None:
    """The checkout's entry for that model, or None if the name means a model of this package."""
    path = locations.catalog(folder)
    if path is None or not isinstance(name, str) or ":" in name:
        return None
    catalog = Catalog(folder / path)
    if name in built_in_catalog() and name not in catalog.names:
        return None
    entry = catalog.entry(name)
    return None if name in _BUILT_IN and entry.checksum() == _BUILT_IN[name] else entry


def checkout_parameters(
    entry: CatalogEntry, name: str, config: Section, folder: Path, place: Place
) -> dict[str, Any]:
    """The parameters of a `CheckoutModel` for the federate `name`."""
    models, connections = config.part("model_configs"), config.part("connections")
    origins = config.problems.origins
    origins[*place, "parameters"] = models.place
    origins[*place, "parameters", "model_name"] = (*models.place, "instantiation", "model_name")
    sides = {}
    for side in ("subscribes", "publishes"):
        origins[*place, "parameters", side] = (*connections.place, side)
        sides[side] = ports(connections, side)
    variables = [key for section in SECTIONS[1:] for key in entry.variables(section)]
    variables += [port["key"] for side in sides.values() for port in side]
    _warn_of_unknown(models.part("parameters"), list(entry.variables("parameters")), entry)
    _warn_of_unknown(models.part("init_state"), variables, entry)
    return given(
        {
            "catalog": locations.catalog(folder),
            "model_name": entry.name,
            "federate": name,
            **sides,
            "parameters": models.part("parameters").data,
            "user_defined": models.get("user_defined", dict),
        }
    )


def _warn_of_unknown(section: Section, known: list[str], entry: CatalogEntry) -> None:
    """It is no error, because a model may read the value from its configuration itself."""
    for key in section.data:
        if key not in known:
            section.problems.warn(
                (*section.place, key),
                f"catalog.yaml does not list this for {entry.name}, so BaseModel ignores it. "
                f"{suggest(key, known)}",
            )
