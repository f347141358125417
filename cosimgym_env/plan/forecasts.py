"""What an MPC may know of the future. The MPC on a programme and the MPC by sampling both follow this.

It knows the models and their present state. All random draws that lie ahead are replaced by others.
"""

from enum import Enum, auto

from cosimgym_env.model_api import Model, Source
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, FederatePlan, Plan


class Forecaster(Enum):
    """Where an MPC gets the coming values of an output."""

    #: The model's method `forecast`. A model that has a state issues it from the state that it is in.
    OWN = auto()
    #: The model is run ahead, with other random draws. Data that it reads itself cannot be hidden.
    SIMULATION = auto()


def forecaster(compiled: CompiledScenario, name: str, output: str) -> Forecaster:
    """A model that has inputs is run on their forecasts, unless the agent observes its own forecast."""
    plan, model = compiled.plan, compiled.models[name]
    # The `forecast` that a source inherits gives its true future, with its real draws.
    if model.forecast in (Model.forecast, Source.forecast):
        return Forecaster.SIMULATION
    if not plan.federates[name].all_links:
        return Forecaster.OWN
    if _is_forecast_observed(plan, name, output) and not _depends_on_actions(plan, name):
        return Forecaster.OWN
    return Forecaster.SIMULATION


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


def _depends_on_actions(plan: Plan, name: str) -> bool:
    upstream = [name]
    for each in upstream:  # it grows meanwhile
        if each == AGENT:
            return True
        upstream += {link.source for link in plan.federates[each].all_links} - set(upstream)
    return False
