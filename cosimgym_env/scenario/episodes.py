"""The keys of `agent.episode`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from cosimgym_env.scenario.config import Config
from cosimgym_env.scenario.quantities import Duration, WrittenTime

ResetMode = Literal["full", "rolling", "random", "none"]


class Period(Config):
    start: Annotated[datetime, WrittenTime]
    end: Annotated[datetime, WrittenTime]


class Warmup(Config):
    steps: Annotated[int, Field(ge=1)]
    controller: Any
    parameters: dict[str, Any] = {}


class EpisodeConfig(Config):
    length: Annotated[int, Field(ge=1)] | None = None
    reset: ResetMode = "full"
    rolling_window: Annotated[int, Field(ge=1)] | None = None
    align: Duration | None = None
    train: list[Period] = []
    test: list[Period] = []
    warmup: Warmup | None = None
