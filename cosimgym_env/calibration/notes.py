"""The sentences under a calibration's tables: what was compared and assumed, and what went wrong."""

from collections.abc import Iterator

import numpy as np

from cosimgym_env.calibration.problem import Problem
from cosimgym_env.calibration.replay import Replay
from cosimgym_env.calibration.search import deviation
from cosimgym_env.errors import shortened
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.build import CompiledScenario

#: A shift in time that leaves less than this share of the error points to wrong timestamps.
_BETTER_SHIFTED = 0.9
_POOR = 0.5
#: In standard deviations.
_FAR_OFF = 6


def notes(
    original: CompiledScenario,
    replay: Replay,
    problem: Problem,
    held_out: Mask,
    simulated: FloatArray,
    has_converged: bool,
) -> list[str]:
    def show(time: float) -> str:
        return f"{problem.plan.time(float(time)):%Y-%m-%d %H:%M}"

    found = [
        f"The simulation starts at {show(problem.start)}. {(~held_out).sum():,} measurements were fitted.",
        f"{held_out.sum():,} more, from {show(problem.times[held_out].min())} to "
        f"{show(problem.times[held_out].max())}, were held out.",
        *dict.fromkeys(_comparisons(problem, simulated, held_out)),
        *replay.notes,
    ]
    if problem.states:
        ports = dict.fromkeys(f"{topic.federate}/{topic.port}" for topic in problem.states)
        found.append(f"The initial state of {', '.join(ports)} was estimated.")
    if problem.gaps:
        topics = sorted({str(gap.topic) for gap in problem.gaps})
        found.append(f"The level of {', '.join(topics)} in long gaps was estimated. No error in them counts.")
    if problem.filled_gaps:
        found.append(
            f"{len(problem.filled_gaps)} more gaps of the inputs keep their `fill`, which may bias the fit."
        )
    if drawn := list(_drawn(original, problem)):
        found.append(f"These draws were fixed at their middle: {', '.join(drawn)}.")
    if problem.failures:
        first = shortened(" ".join(str(problem.failures[0]).split()), 300)
        found.append(f"{len(problem.failures)} of the guesses could not be simulated. The first: {first}")
    if np.isnan(simulated).any():
        found.append("With the fitted values, the simulation fails on the held-out days. Do not use them.")
    if not has_converged:
        found.append(
            "The search had not converged when it stopped. Narrow the bounds, or fit fewer parameters."
        )
    return found


def _comparisons(problem: Problem, simulated: FloatArray, held_out: Mask) -> Iterator[str]:
    for series, each in enumerate(problem.samples):
        topic, own = each.pair.simulated, simulated[problem.series == series]
        units = problem.plan.federates[topic.federate].outputs[topic.port].units
        kind = "at the time of each measurement" if each.are_instants else "as a mean over each measurement"
        yield f"{each.pair.name} is compared {kind}{f', in {units}' if units else ''}."
        errors = own - each.values
        is_outlier = np.abs(errors) > _FAR_OFF * deviation(errors)
        if (errors[is_outlier] ** 2).sum() > (errors[~is_outlier] ** 2).sum() > 0:
            yield (
                f"{each.pair.measured} is far off in {is_outlier.sum()} of its values. Without those, the "
                f"RMSE of all days is {np.sqrt(np.mean(errors[~is_outlier] ** 2)):.3g}."
            )
        unseen = errors[held_out[problem.series == series]]
        if len(unseen) and deviation(unseen) > _POOR * deviation(each.values - np.median(each.values)):
            yield (
                f"The fit of {topic} is poor: its held-out error is over half of the measurements' own "
                "variation. Check the inputs and the form of the model before you plan on it."
            )
        for side, shifted in (("later", own[:-1] - each.values[1:]), ("earlier", own[1:] - each.values[:-1])):
            if len(own) > 100 and np.abs(shifted).sum() < _BETTER_SHIFTED * np.abs(errors).sum():
                yield f"{each.pair.measured} changes {side} than the simulation. Check its timestamps."


def _drawn(original: CompiledScenario, problem: Problem) -> Iterator[str]:
    fitted = {each.key.removeprefix("federate_configs.") for each in problem.parameters}
    fitted |= {f"{topic.federate}.init_state.{topic.port}" for topic in problem.states}
    for name in problem.plan.federates:
        federate = original.plan.federates[name]
        for block, values in (("parameters", federate.parameters), ("init_state", federate.init_state)):
            keys = (f"{name}.{block}.{key}" for key, value in values.items() if value.is_redrawn)
            yield from (key for key in keys if key not in fitted)
