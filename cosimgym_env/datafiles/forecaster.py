"""The forms in which a scenario writes a `forecaster`. `runners/forecasters` computes most of them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from cosimgym_env.errors import suggest

NAMED_FORECASTERS = ("exact", "persistence", "learnt")


class ForecastColumn(BaseModel):
    """The file holds the forecast."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    #: The file's name for it. A list, or a pattern with *, gives one column to each instance.
    column: str | tuple[str, ...]


def _checked(written: object) -> object:
    if isinstance(written, Mapping) and written.keys() == {"column"}:
        return ForecastColumn.model_validate(written)
    is_code = callable(written) or (isinstance(written, str) and ":" in written)
    if is_code or isinstance(written, ForecastColumn) or written in NAMED_FORECASTERS:
        return written
    raise ValueError(
        f"expected exact, persistence, learnt, {{column: NAME}} or file.py:name, but got {written!r}. "
        f"{suggest(str(written), NAMED_FORECASTERS)}"
    )


Forecaster = Annotated[str | ForecastColumn | Callable[..., Any], BeforeValidator(_checked)]
