"""Unit conversions, worked out once by pint as a scale and an offset."""

import re
from functools import cache
from typing import Any

from cosimgym_env.errors import CosimError

CURRENCIES = "EUR USD GBP CHF SEK NOK DKK PLN CZK CAD AUD NZD JPY CNY KRW INR BRL MXN ZAR"
# Exponents are single digits, because pint would compute any tower of powers that it is given.
_FACTOR = r"(?:[^\W\d][\w]*|[%°€$£]\w*|1|\))(?:(?:\^|\*\*)-?[0-9](?![0-9^]|\*\*))?"
_UNIT = re.compile(rf"(?>{_FACTOR}|[(/·. ]|\*(?!\*))+")


def conversion(source: str | None, target: str | None) -> tuple[float, float]:
    """The scale and offset from one unit to another. No units at either end means no conversion."""
    return (1.0, 0.0) if source is None or target is None or source == target else _convert(source, target)


def check(units: str) -> None:
    _parse(units)


def per_kwh(price: str) -> str:
    """The same currency, or mass, for each kWh: EUR/MWh gives EUR/kWh."""
    registry, unit = _registry(), _parse(price)
    for name, power in registry.Quantity(1, unit).unit_items():
        if power == 1 and unit.is_compatible_with(f"{name}/kWh"):
            return f"{name}/kWh"
    raise CosimError(f"'{price}' is not a price of energy, such as EUR/kWh")


@cache
def _convert(source: str, target: str) -> tuple[float, float]:
    start, end = _parse(source), _parse(target)
    if not start.is_compatible_with(end):
        raise CosimError(
            f"cannot convert '{source}' ({start.dimensionality}) to '{target}' ({end.dimensionality}); "
            "check the topic and the units"
        )
    zero, far = (_registry().Quantity(value, start).to(end).magnitude for value in (0.0, 1e6))
    # Fifteen digits drop the noise of pint's detour through base units: kW to W is 1000, exactly.
    return float(f"{(far - zero) / 1e6:.15g}"), float(f"{zero:.15g}")


@cache
def _parse(units: str) -> Any:
    text = "1" if units.strip() in ("", "-") else units
    unknown = f"unknown units '{units}'; write such as W, kWh, degC, m^3/s or EUR/kWh"
    if len(text) > 60 or not _UNIT.fullmatch(text):
        raise CosimError(unknown)
    for sign, code in (("€", "EUR"), ("$", "USD"), ("£", "GBP"), (".", "*")):
        text = text.replace(sign, code)
    text = re.sub(r"(?<=[A-Za-z])(-?[1-9])\b", r"^\1", text)  # FMI writes m3/s and s-1
    try:
        return _registry().Unit(text)
    except Exception as error:  # pint's parser raises many kinds, down to AssertionError
        raise CosimError(unknown) from error


@cache
def _registry() -> Any:
    import pint  # a third of a second, which a scenario that converts nothing is spared

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for code in CURRENCIES.split():
        registry.define(f"{code} = [{code}]")
    registry.define("pu = 1")
    registry.define("var = volt_ampere")
    return registry
