"""The keys of `evaluation`, which `cosimgym evaluate` reads. The code that they name is loaded only then."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from cosimgym_env.scenario.block import Block
from cosimgym_env.scenario.quantities import Number, Units

Baseline = Literal["random", "constant", "rule", "optimum"]
Measure = Literal["change", "integral", "mean", "min", "max"]


def _range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"{ends} is not a range; write [low, high], with low below high")
    return ends


class Rule(Block):
    shorthand = "controller"
    controller: Any
    parameters: dict[str, Any] = {}
    tune: dict[str, Annotated[list[Number], AfterValidator(_range)]] = {}


class Tuning(Block):
    episodes: Annotated[int, Field(ge=1)] = 16
    generations: Annotated[int, Field(ge=1)] = 10


class Kpi(Block):
    topic: str
    measure: Measure
    units: Units | None = None


class Evaluation(Block):
    baselines: list[Baseline] = list(get_args(Baseline))
    episodes: Annotated[int, Field(ge=1)] | None = None
    rule: Rule | None = None
    tuning: Tuning = Field(default_factory=Tuning)
    optimum: Any = None
    kpis: dict[str, Kpi] = {}
