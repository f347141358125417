"""The notes that say what each controller knew of the future."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from cosimgym_env.datafiles import FileModel
from cosimgym_env.model_api import Source
from cosimgym_env.optimisation.scope import rewarded_outputs
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.forecasts import as_known_to_mpc, uses_forecast


def of_mpc(compiled: CompiledScenario) -> Iterator[str]:
    """For all that the reward depends on."""
    known, by_forecaster, unhidden = as_known_to_mpc(compiled), defaultdict(list), dict[str, None]()
    for name, output in sorted(
        (name, key) for name, keys in rewarded_outputs(compiled.plan).items() for key in keys
    ):
        if name in compiled.models and uses_forecast(compiled, name, output):
            by_forecaster[forecaster_of(known, name, output)].append(f"{name}/{output}")
        elif _may_read_data(compiled, name):
            unhidden[name] = None
    if by_forecaster:
        listed = (f"{kind} for {', '.join(topics)}" for kind, topics in by_forecaster.items())
        yield f"The mpc's forecasts: {'; '.join(listed)}."
    if unhidden:
        yield (
            f"There is no forecast for {', '.join(unhidden)}, so the mpc knows in advance any data that is "
            "read there, such as a weather file."
        )


def of_foresight(rows: Collection[str]) -> Iterator[str]:
    knowing = [f"the {name}" for name in ("optimum", "search") if name in rows]
    if knowing and len(rows) > len(knowing):
        verb = "know" if len(knowing) > 1 else "knows"
        yield f"Apart from exact forecasts, only {' and '.join(knowing)} {verb} the future."


def forecaster_of(compiled: CompiledScenario, name: str, output: str) -> str:
    """In words, where the forecasts of that output come from."""
    federate, model = compiled.plan.federates[name], compiled.models.get(name, Source)
    forecaster = federate.forecasters.get(output, "exact")
    if output in federate.exact_forecasts:
        return "exact"
    if forecaster == "expected":
        return "exact but for any random draws"
    if forecaster == "exact":
        return "exact but for noise or publication" if issubclass(model, FileModel) else "the model's own"
    if forecaster == "column":
        return "a column of the file"
    return Path(forecaster).name if isinstance(forecaster, str) else "a function"


def _may_read_data(compiled: CompiledScenario, name: str) -> bool:
    federate, model = compiled.plan.federates[name], compiled.models.get(name)
    if model is None or model.__module__.startswith("cosimgym_env.models.simulators"):
        return federate.model != "pandapower"
    return not federate.links and not model.__module__.startswith("cosimgym_env.models")
