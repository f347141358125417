"""Which outputs `training.blend` applies to, and the plan of the copies that learn with it."""

from dataclasses import replace

from cosimgym_env.datafiles.file_model import FileModel
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Blend
from cosimgym_env.plan.episodes import windows
from cosimgym_env.rollout.batches import needs_single_federation

SCORED_TOO = "the copies that learn are also those that are scored"


def why_no_blend(compiled: CompiledScenario) -> str | None:
    plan = compiled.plan
    assert plan.agent
    if plan.agent.reset != "random":
        return "agent.episode.reset is not random"
    if needs_single_federation(plan):
        return SCORED_TOO
    if not any(_outputs(compiled, name) for name in plan.federates):
        return "no data file gives an output with units"
    return None


def blended(compiled: CompiledScenario, most: float) -> CompiledScenario:
    plan = compiled.plan
    assert plan.agent
    warmup = plan.seconds(plan.agent.warmup * plan.federates[AGENT].period)
    starts = [(first - warmup, last - warmup) for first, last in windows(plan)]
    changed = {
        name: replace(federate, blend=Blend(outputs, most, starts))
        for name, federate in plan.federates.items()
        if (outputs := _outputs(compiled, name))
    }
    return replace(compiled, plan=replace(plan, federates=plan.federates | changed))


def _outputs(compiled: CompiledScenario, name: str) -> list[str]:
    """A column without units may be a switch or a code, which has no values in between."""
    federate = compiled.plan.federates[name]
    if not (federate.is_source and issubclass(compiled.models[name], FileModel)):
        return []
    return [key for key, port in federate.outputs.items() if port.type == "double" and port.units]
