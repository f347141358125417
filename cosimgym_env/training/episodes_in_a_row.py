"""Several of a scenario's episodes as one, where a single one is too short to teach continuous operation."""

from dataclasses import replace
from math import ceil, isclose

from cosimgym_env.model_api.clock import DAY
from cosimgym_env.models.billing.bill import Bill
from cosimgym_env.optimisation.scope import rewarded_outputs
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.episodes import listed, may_run_longer
from cosimgym_env.plan.federates.parameters import cases, fields_of
from cosimgym_env.rollout import costs

# Under a demand charge a week gives the best policy, but episodes of many steps are slow to learn from.
_LEAST_DAYS, _MOST_DAYS, _STEPS = 2, 7, 192
_LEAST_EPISODES = 3
#: It makes a store worth a little less after an episode's end, so that it is filled as late as is cheap.
_BOOTSTRAP_OF_DAYS = 0.5


def in_a_row(compiled: CompiledScenario, episodes: int) -> CompiledScenario:
    agent = compiled.plan.agent
    assert agent
    return replace(
        compiled, plan=replace(compiled.plan, agent=replace(agent, length=episodes * agent.length))
    )


def continuous_settings(compiled: CompiledScenario) -> dict[str, float]:
    """The keys of `training` that a policy for continuous operation needs, if its episodes are too short.

    Each episode begins without a peak, whereas most days of a month begin with that of the days before.

    Episodes from midnight to midnight show that hour only with the initial state. The critic could not
    learn what a full battery is worth then, and the policy would fill it for a value that is not there.
    """
    plan, agent = compiled.plan, compiled.plan.agent
    assert agent
    step = plan.seconds(plan.federates[AGENT].period)
    duration = agent.length * step
    if _has_lasting_peak(compiled) and not costs.federates_to_replace(compiled):
        seconds = min(max(_STEPS * step, _LEAST_DAYS * DAY), _MOST_DAYS * DAY)
        return _joined(compiled, ceil(seconds / duration))
    strides = {"random": agent.align, "rolling": agent.rolling_window * step, "full": 0.0}
    start_alike = agent.reset in strides and strides[agent.reset] % DAY == 0
    if start_alike and isclose(duration, DAY) and not compiled.loaded.scenario.has_shared_policy:
        return _joined(compiled, 2) | {"bootstrap": _BOOTSTRAP_OF_DAYS}
    return {}


def _joined(compiled: CompiledScenario, episodes: int) -> dict[str, float]:
    """Nothing, if they cannot be joined. Only episodes that are drawn have no order to keep."""
    plan = in_a_row(compiled, episodes).plan
    assert plan.agent
    is_possible = plan.agent.reset == "random" and may_run_longer(plan)
    has_room = len(listed(plan, "train", _LEAST_EPISODES)) == _LEAST_EPISODES
    return {"episodes_in_a_row": episodes} if episodes > 1 and is_possible and has_room else {}


def _has_lasting_peak(compiled: CompiledScenario) -> bool:
    for name in rewarded_outputs(compiled.plan):
        model = compiled.models.get(name)
        if model and issubclass(model, Bill):
            for case in cases(compiled.plan.federates[name].parameters):
                bill = model(**{key: fields_of(model).validate(key, value) for key, value in case.items()})
                if bill.billing_period != "day" and any(tiers for tiers, _ in bill.rate().demand):
                    return True
    return False
