"""The text of a HELICS message as a value of a port's type, and back."""

import json
import reprlib
from typing import Any

import numpy as np

from cosimgym_env.federation.foreign.ports import is_whole

_BOOLEANS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


def parse(data: bytes, kind: str) -> Any:
    """Raises a `ValueError` whose text follows the words "the message"."""
    try:
        text = data.decode().rstrip("\0")  # a C program may send the end of its string too
    except UnicodeDecodeError:
        raise ValueError(f"is {reprlib.repr(data)}, which is not UTF-8 text.") from None
    if kind == "string":
        return text
    try:
        value = _parse_numbers(text.strip(), kind)
        if np.isfinite(value).all():
            return value
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(
        f"is {reprlib.repr(text)}, where `type` is {kind}. "
        "Set the type that this text stands for, or `type: string` and let a model read it."
    )


def write(value: Any, kind: str) -> str:
    if kind == "string":
        return str(value)
    if kind == "vector":
        return json.dumps([float(each) for each in value])
    if kind == "complex":
        return repr(complex(value) + 0).strip("()") if value.real else f"0{value.imag:+}j"
    return repr(float(value) + 0.0).removesuffix(".0")  # so that a whole number suits int() and float()


def _parse_numbers(text: str, kind: str) -> Any:
    if kind == "boolean":
        return _BOOLEANS[text.lower()]
    if kind == "complex":
        return complex(text.replace(" ", "").replace("i", "j"))
    if kind == "vector":
        numbers = np.array(json.loads(text), float)
        if numbers.ndim != 1:
            raise ValueError(text)
        return numbers
    if kind == "integer" and not is_whole(float(text)):
        raise ValueError(text)
    return round(float(text)) if kind == "integer" else float(text)
