"""Cycles that `causality: iterate` closes, and what their members must be able to do."""

from collections import defaultdict
from collections.abc import Mapping

from cosimgym_env.plan.data import AGENT, FederatePlan, Loop
from cosimgym_env.plan.draft import Draft, LinkRequest
from cosimgym_env.scenario.problems import Place
from cosimgym_env.scenario.schema import SubscriptionConfig

_DEFAULT_MAX_ITERATIONS: int = SubscriptionConfig.model_fields["max_iterations"].default
_OTHER_WAY = "Break the cycle with `causality: next_step` instead"


def find_loops(draft: Draft, components: list[list[str]], stages: Mapping[str, int]) -> list[Loop]:
    """`components` are those of the graph with the links that iterate, and `stages` those without them."""
    component_of = {name: index for index, component in enumerate(components) for name in component}
    iterating = [request for request in draft.requests if request.link.causality == "iterate"]
    closing: dict[int, list[LinkRequest]] = defaultdict(list)
    for request in iterating:
        if component_of[request.reader] == component_of[request.link.source]:
            closing[component_of[request.reader]].append(request)

    in_loops = {request.place for requests in closing.values() for request in requests}
    is_graph_whole = not draft.problems
    for request in iterating:
        if request.place not in in_loops and is_graph_whole:
            draft.problems.add(request.place, _why_no_cycle(draft, request))

    loops = []
    for index, requests in closing.items():
        members = sorted(components[index], key=lambda name: (stages[name], name))
        _check_members(draft, requests, members)
        given = [request.max_iterations for request in requests if request.max_iterations]
        loops.append(Loop(members, max(given, default=_DEFAULT_MAX_ITERATIONS)))
    return loops


def check_offsets(draft: Draft, loops: list[Loop], federates: Mapping[str, FederatePlan]) -> None:
    for loop in loops:
        if len({federates[name].time_offset for name in loop.members}) > 1:
            draft.problems.add(
                _place_of(draft, loop),
                f"{', '.join(loop.members)} step together in a loop; give them the same time_offset, or none",
            )


def _place_of(draft: Draft, loop: Loop) -> Place:
    return next(
        each.place
        for each in draft.requests
        if each.link.causality == "iterate" and each.reader in loop.members
    )


def _why_no_cycle(draft: Draft, request: LinkRequest) -> str:
    foreign = [each.reader for each in draft.requests if draft.federates[each.reader].foreign]
    hint = (
        f" A foreign program such as {foreign[0]} cannot be rolled back, so no loop leads through it."
        if foreign
        else ""
    )
    return (
        f"no chain of same_step links leads from {request.reader} back to {request.link.source}, so there is "
        f"nothing to iterate; remove `causality: iterate`.{hint}"
    )


def _check_members(draft: Draft, requests: list[LinkRequest], members: list[str]) -> None:
    place = requests[0].place
    for name in members:
        if reason := _why_not_rolled_back(draft.federates[name]):
            draft.problems.add(place, f"{name} cannot be rolled back, since {reason}. {_OTHER_WAY}")
    if len({draft.federates[name].period for name in members}) > 1:
        draft.problems.add(place, f"{', '.join(members)} step together in a loop; give them the same period")
    for request in requests:
        port = draft.federates[request.link.source].outputs[request.link.port]
        if not port.is_number:
            draft.problems.add(
                request.place,
                f"{request.link.topic} is a {port.type}, but only numbers can converge; "
                "mark a link of the cycle that carries a number",
            )


def _why_not_rolled_back(federate: FederatePlan) -> str | None:
    if federate.name == AGENT:
        return "an action is final"
    if federate.foreign:
        return "it is a foreign program"
    if federate.needs_cold_reset:
        return "it is realtime or source_only"
    return None if federate.can_save_state else "its model cannot save its state"
