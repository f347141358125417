"""Keeps passwords out of what is printed or stored."""

import re
from collections.abc import Mapping
from typing import Any

_USER_INFO = re.compile(r"(?<=://)(?:(?!://)\S)*@")
_OPTION = re.compile(r"(?<=[?&])(\w*(?:password|passwd|secret|token)=)[^&\s'\"]*", re.IGNORECASE)
_SECRET_KEY = re.compile(r"(?:password|passwd|secret|token|api_?key)$", re.IGNORECASE)
_HIDDEN = "***"


def public(url: str) -> str:
    """A URL without its credentials and options, also if its password is not percent-encoded."""
    scheme, separator, rest = url.partition("://")
    if "@" in rest and "password=" in rest.rpartition("@")[0]:  # the @ is in an option
        rest = rest.partition("password=")[0]
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if separator else _HIDDEN


def without_passwords(value: Any, key: object = "") -> Any:
    """A text or plain data to show. `key` is the name under which it stands, which may mark it as secret."""
    if isinstance(value, Mapping):
        return {name: without_passwords(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [without_passwords(each, key) for each in value]
    if isinstance(value, str | int) and _SECRET_KEY.search(str(key)):
        return _HIDDEN
    if not isinstance(value, str):
        return value
    return public(value) if key == "redis_url" else _USER_INFO.sub("", _OPTION.sub(rf"\1{_HIDDEN}", value))
