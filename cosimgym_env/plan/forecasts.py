"""What an MPC may know of the future. The MPC on a programme and the MPC by sampling both follow this.

It knows the models and their present state. All random draws that lie ahead are replaced by others.
"""

from dataclasses import replace

from cosimgym_env.datafiles import FileModel
from cosimgym_env.model_api import Model, Source
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, FederatePlan, Plan


def as_known_to_mpc(compiled: CompiledScenario) -> CompiledScenario:
    """The scenario in which each source's `forecast` is one that an MPC may use."""
    plan, federates = compiled.plan, dict(compiled.plan.federates)
    for name, federate in plan.federates.items():
        if federate.is_source:
            numbers = [key for key, port in federate.outputs.items() if port.is_number]
            added = {key: each for key in numbers if (each := _added_forecaster(compiled, name, key))}
            exact = [key for key in federate.exact_forecasts if key not in added]
            forecasters = {**federate.forecasters, **added}
            federates[name] = replace(federate, forecasters=forecasters, exact_forecasts=exact)
    return replace(compiled, plan=replace(plan, federates=federates))


def _added_forecaster(compiled: CompiledScenario, name: str, output: str) -> str | None:
    """None if the MPC takes the source's own forecast."""
    federate, model = compiled.plan.federates[name], compiled.models[name]
    is_inherited = model.forecast is Source.forecast
    # A class whose `forecast` has errors is a forecaster that someone wrote, unless it reads a file.
    has_errors = output not in federate.exact_forecasts and not is_inherited
    if output in federate.forecasters or (has_errors and not issubclass(model, FileModel)):
        return None
    if federate.outputs[output].known_ahead or _is_forecast_observed(compiled.plan, name, output):
        return "expected" if is_inherited else None  # the inherited one would show the real draws
    return "learnt"


def uses_forecast(compiled: CompiledScenario, name: str, output: str) -> bool:
    """Whether an MPC calls the model's `forecast`. Otherwise it runs the model ahead, with other draws.

    A model that has inputs is run on their forecasts, unless the agent observes its own forecast.
    """
    plan, federate = compiled.plan, compiled.plan.federates[name]
    if federate.is_source:
        return True
    # The `forecast` that is inherited from `Source` gives the true future, with its real draws.
    if compiled.models[name].forecast in (Model.forecast, Source.forecast):
        return False
    is_observed = _is_forecast_observed(plan, name, output) and not depends_on_actions(plan, name)
    return is_observed or not federate.all_links


def issue_tick(source: FederatePlan, output: str, now: int) -> int:
    """The tick of a source's latest step that is known at the tick `now`. Its forecast is issued then.

    A step is known once it has ended, or from its beginning if the output is `known_ahead`.
    """
    return step_at(source, now if source.outputs[output].known_ahead else now - source.period)


def step_at(federate: FederatePlan, tick: int) -> int:
    """The tick at which the federate began the step that holds at `tick`."""
    return tick - (tick - federate.first_tick) % federate.period


def _is_forecast_observed(plan: Plan, name: str, output: str) -> bool:
    assert plan.agent
    links = plan.federates[AGENT].links
    observed = (link for each in plan.agent.observations if each.leads for link in links[each.link])
    return any((link.source, link.port) == (name, output) for link in observed)


def depends_on_actions(plan: Plan, name: str) -> bool:
    upstream = [name]
    for each in upstream:  # it grows meanwhile
        if each == AGENT:
            return True
        upstream += {link.source for link in plan.federates[each].all_links} - set(upstream)
    return False
