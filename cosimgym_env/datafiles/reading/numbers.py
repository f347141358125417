"""Numbers as people write them: decimal commas, grouped thousands, and words for "missing"."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np

from cosimgym_env.datafiles.table import Array
from cosimgym_env.errors import ParameterError

_NOTHING = (
    *("", "-", "--", "na", "n/a", "n/e", "#na", "#n/a", "#n/a n/a", "<na>", "null", "none"),
    *("unavailable", "unknown", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"),
)
_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0} | dict.fromkeys(_NOTHING, np.nan)


def find_decimal(groups: Iterable[Iterable[str]], separator: str, name: str) -> str:
    """The decimal mark of the first group of cells that proves one. 1.234 and 1,234 prove nothing."""
    # Semicolons are what spreadsheets write where a point groups thousands.
    marks = ".," if separator == ";" else ","
    unclear = None
    for cells in groups:
        text = "\n".join(["", *dict.fromkeys(cells), ""])
        for mark, other in (",.", ".,"):
            grouped = rf"[1-9]\d{{0,2}}[{mark}]\d{{3}} *\n"
            proof = (
                rf"\n *[-+\u2212]?(?!{grouped})[\d{other} '\u2019\xa0\u202f]*[{mark}]\d+(?:[eE][-+]?\d+)? *\n"
            )
            if mark in text and re.search(proof, text):
                return mark
        unclear = unclear or re.search(rf"\n *([-+\u2212]?\d+[{marks}]\d{{3}}) *\n", text)
    if unclear:
        raise ParameterError(
            "decimal",
            f"in {name}, the mark in {unclear[1]} may be a decimal mark or group thousands. "
            "Say which with decimal: ',' or decimal: '.'",
        )
    return "."


def parse_numbers(
    cells: Collection[str] | Array, decimal: str, missing_values: tuple[float | str, ...]
) -> tuple[Array, Array]:
    """The values, NaN where there is none, and a mask of the cells that are neither number nor missing."""
    values = cells if isinstance(cells, np.ndarray) else _plain_numbers(cells, decimal)
    unreadable = np.zeros(len(cells), bool)
    if values is None:
        words = _WORDS | {code.lower(): np.nan for code in missing_values if isinstance(code, str)}
        distinct = list(dict.fromkeys(cells))
        numbers = [
            words.get(cell.strip().lower()) if number is None else number
            for cell, number in zip(distinct, _to_floats(distinct, decimal), strict=True)
        ]
        position = {cell: at for at, cell in enumerate(distinct)}
        which = np.fromiter(map(position.__getitem__, cells), int, len(cells))
        values = np.array(numbers, float)[which]
        unreadable = np.array([number is None for number in numbers], bool)[which]
    is_value = np.isfinite(values)
    for code in missing_values:
        if (number := to_number(code) if isinstance(code, str) else code) is not None:
            is_value &= values != number
    return np.where(is_value, values, np.nan), unreadable


def to_number(cell: str) -> float | None:
    """A single number without grouped thousands, such as a latitude."""
    return _to_float(cell.replace(",", "."))


def _plain_numbers(cells: Collection[str], decimal: str) -> Array | None:
    """The quick way, for cells that are all numbers without grouped thousands."""
    text = "\0".join(cells)
    if "_" in text or (decimal == "," and "." in text):
        return None
    if decimal == ",":
        cells = text.replace(",", ".").split("\0")
    with suppress(ValueError):
        return np.fromiter(map(float, cells), float, len(cells))
    return None


def _to_floats(cells: list[str], decimal: str) -> list[float | None]:
    other = "." if decimal == "," else ","
    # One text, because a pass over it is ten times as fast as a call for each cell.
    text = "\0".join(cell.replace("\0", "?") for cell in cells)
    text = re.sub(rf"[{other} '\u2019\xa0\u202f](?<=\d.)(?=\d{{3}}(?!\d))", "", text)
    text = text.replace(other, "?").replace("_", "?").replace(decimal, ".").replace("\u2212", "-")
    return [_to_float(cell) for cell in text.split("\0")[: len(cells)]]


def _to_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
