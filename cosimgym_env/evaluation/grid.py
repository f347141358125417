"""Evaluates the same runs and controllers in every case of a grid of overrides."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isclose
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.evaluation.comparison import PlannedEvaluation, each_warning_once
from cosimgym_env.evaluation.grid_scores import GridComparison, describe_case
from cosimgym_env.evaluation.kpis import RETURN
from cosimgym_env.evaluation.scores import Comparison
from cosimgym_env.evaluation.targets import Target, named
from cosimgym_env.passwords import without_passwords
from cosimgym_env.plan.cache import Cache
from cosimgym_env.progress import Progress

_FORMS = "a list of values for a dotted key, or a mapping from the name of each case to its overrides"


@dataclass(frozen=True)
class _Case:
    labels: tuple[str, ...]
    name: str
    evaluation: PlannedEvaluation
    key: str | None


def evaluate_grid(
    *targets: Target | Sequence[Target],
    grid: Mapping[str, Any],
    controllers: Sequence[Any] | Mapping[str, Any] = (),
    policies: Sequence[Any] | Mapping[str, Any] = (),
    overrides: Mapping[str, Any] | None = None,
    checkpoint: str = "best",
    cache: bool = True,
    progress: bool = True,
) -> GridComparison:
    """Call `evaluate` for every combination of the grid's entries.

    Every case is planned before the first one runs. Baselines are tuned again for each case, and policies
    stay as they were trained.

    Args:
        targets: As for `evaluate`.
        grid: Each entry is a dotted key with a list of values, such as `"agent.episode.length": [48, 96]`.
            Or it is any name, with a mapping from the name of each case to that case's overrides.
        controllers: As for `evaluate`.
        policies: As for `evaluate`.
        overrides: Values by dotted key, for all cases.
        checkpoint: As for `evaluate`.
        cache: As for `evaluate`. Each finished case is also kept until the whole grid has finished, so
            after an interruption the same call goes on where it stopped.
        progress: As for `evaluate`.

    Returns:
        A comparison for each case, without its traces.

    Raises:
        CosimError: The grid has another form, lists a value twice, or would undo an override. Or `evaluate`
            raised it for one case, whose name then begins the message.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise CosimError(f"The grid must be a mapping with at least one entry, which is {_FORMS}.")
    axes = {str(name): _choices(str(name), given) for name, given in grid.items()}
    _check_distinct(axes, overrides or {})
    kept, shown, cases = Cache(cache), Progress(progress), []
    with each_warning_once():
        for labels in product(*axes.values()):
            own, name = dict(overrides or {}), describe_case(list(axes), labels)
            for choices, label in zip(axes.values(), labels, strict=True):
                own |= choices[label]
            with named(name):
                evaluation = PlannedEvaluation(targets, controllers, policies, own, checkpoint, kept, shown)
                cases.append(_Case(labels, name, evaluation, evaluation.key()))
        found = _finished_earlier(cases, kept, shown)
        with shown.task("The grid", len(cases) - len(found), "cases") as advance:
            for case in cases:
                if case.labels not in found:
                    with named(case.name):
                        text = case.evaluation.run().to_json()
                    kept.write(case.key, text)
                    found[case.labels] = Comparison.from_json(text)
                    advance(1)
    for case in cases:
        kept.remove(case.key)
    return GridComparison(list(axes), {case.labels: found[case.labels] for case in cases})


def _choices(axis: str, given: Any) -> dict[str, Mapping[str, Any]]:
    """The overrides of each case of one entry, by the case's label."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, list | tuple | range) and given:
        choices: dict[str, Mapping[str, Any]] = {
            _label(without_passwords(value, axis)): {axis: value} for value in given
        }
        if len(choices) < len(given):
            raise CosimError(f"The grid's entry '{axis}' lists a value twice.")
        return choices
    if (
        isinstance(given, Mapping)
        and given
        and all(isinstance(each, Mapping | None) for each in given.values())
    ):
        return {str(label): overrides or {} for label, overrides in given.items()}
    raise CosimError(
        f"The grid's entry '{axis}' is {without_passwords(given, axis)!r}, but must be {_FORMS}."
    )


def _label(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, Mapping | list | bool | None) else str(value)


def _check_distinct(axes: dict[str, dict[str, Mapping[str, Any]]], overrides: Mapping[str, Any]) -> None:
    """An entry that another one overrides would do nothing."""
    setters = {str(key): "an override" for key in overrides}
    for axis, choices in axes.items():
        keys = [str(key) for each in choices.values() for key in each]
        for key, earlier in product(keys, setters):
            if f"{earlier}.".startswith(f"{key}."):
                raise CosimError(
                    f"The grid's entry '{axis}' would undo {setters[earlier]}: both set {earlier}."
                )
        setters |= dict.fromkeys(keys, f"its entry '{axis}'")


def _finished_earlier(
    cases: list[_Case], cache: Cache, progress: Progress
) -> dict[tuple[str, ...], Comparison]:
    """Code may open files that no key covers, such as a network's weights. So one episode is run again."""
    found = {case.labels: Comparison.from_json(text) for case in cases if (text := cache.read(case.key))}
    if not found:
        return {}
    first = next(case for case in cases if case.labels in found)
    with named(first.name):
        now, before = (_first_returns(each) for each in (first.evaluation.run(most=1), found[first.labels]))
    if all(isclose(now.get(name, float("nan")), before[name], rel_tol=1e-5, abs_tol=1e-9) for name in before):
        progress.say(f"Going on after the {len(found)} of {len(cases)} cases that were finished earlier.")
        return found
    progress.say("The cases that were finished earlier now give other results, so all are run again.")
    return {}


def _first_returns(comparison: Comparison) -> dict[str, float]:
    return {
        name: each.figures[RETURN].values[0] for name, each in comparison.scores.items() if not each.members
    }
