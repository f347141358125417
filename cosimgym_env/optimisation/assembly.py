"""Puts a programme together: the actions, each federate in its turn, and the reward."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from cosimgym_env.errors import NoProgramme, suggest
from cosimgym_env.model_api import Programme, Values
from cosimgym_env.model_api.base import states_constraints
from cosimgym_env.model_api.expressions import COPIES, INSTANCES, Array, Linear, as_array, bounds, take, total
from cosimgym_env.model_api.programme import Statements
from cosimgym_env.optimisation.identification import identify
from cosimgym_env.optimisation.outlook import Horizon, forecast, observed_leads, source_values
from cosimgym_env.optimisation.present import Present, Replica
from cosimgym_env.optimisation.rewards import RewardStatements
from cosimgym_env.optimisation.scope import Scope
from cosimgym_env.optimisation.signals import Signals, Ticks
from cosimgym_env.plan.data import AGENT, Action, Plan


class Assembly:
    """The programme from the present to the tick `end`. Without a `horizon`, the future is known.

    Where a model has an object for each copy, only the objects of `copy` state their constraints.
    """

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        replicas: Mapping[str, Replica],
        present: Present,
        end: int,
        horizon: Horizon | None,
        copy: int,
    ) -> None:
        assert plan.agent
        self._plan, self._scope, self._replicas, self._present = plan, scope, replicas, present
        self._end, self._horizon, self._copy = end, horizon, copy
        self.statements = Statements(len(present.ends))
        self._signals = Signals(plan, present, replicas)
        #: Each entry of `agent.actions`, in physical units.
        self.actions = [self._action(each) for each in plan.agent.actions]
        for group in scope.groups:
            if group[0] in scope.driven:
                self._state_driven(group)
            elif plan.federates[group[0]].is_source:
                with _blaming(group[0]):
                    self._add_source(replicas[group[0]])
            else:
                self._simulate(group)
        rewards = RewardStatements(plan, present, end, self.statements, self._signals)
        for term in plan.agent.terms:
            with _blaming(f"the reward term '{term.name}'"):
                rewards.term(term)
        for number, condition in enumerate(plan.agent.conditions):
            rewards.condition(number, condition, is_strict=horizon is None)

    def _action(self, action: Action) -> Linear:
        agent = self._plan.federates[AGENT]
        ticks = np.arange(self._present.tick, self._end, agent.period)
        programme = Programme(self.statements, f"the action {action.port}", ticks, len(action.names))
        is_whole = agent.outputs[action.port].type != "double"
        if action.bins:
            spacing = (action.high - action.low) / (action.bins - 1)
            value = action.low + spacing * programme.variable(0, action.bins - 1, whole=True)
            if is_whole and (spacing % 1 or action.low % 1):
                raise NoProgramme(f"the bins of the action {action.port} are not whole numbers, but it is")
        elif is_whole:
            value = programme.variable(np.rint(action.low), np.rint(action.high), whole=True)
        else:
            value = programme.variable(action.low, action.high)
            self.statements.actions.append(value)
        self._signals.put(agent, action.port, self._present.tick, value)
        return value

    def _ticks(self, replica: Replica) -> Ticks:
        """Of its coming steps. There is at least one, though nothing may read it."""
        return np.arange(replica.next_tick, max(self._end, replica.next_tick + 1), replica.federate.period)

    def _programme(self, replica: Replica, purpose: str = "") -> Programme:
        name = replica.federate.name + purpose
        return Programme(self.statements, name, self._ticks(replica), replica.federate.n_instances)

    def _add_source(self, replica: Replica) -> None:
        federate = replica.federate
        earliest = max(self._present.tick - self._scope.reach, federate.first_tick)
        first = earliest - (earliest - federate.first_tick) % federate.period
        ticks = np.arange(first, max(self._end, first + 1), federate.period)
        for key in self._scope.outputs[federate.name]:
            self._signals.put(
                federate, key, first, source_values(replica, key, ticks, self._present, self._horizon)
            )

    def _simulate(self, group: list[str]) -> None:
        """Step federates that no action affects. The members of a cycle take turns."""
        replicas, signals = [self._replicas[name] for name in group], self._signals
        values: dict[str, Values] = {name: {} for name in group}
        for replica in replicas:
            federate, shape = replica.federate, (len(self._ticks(replica)), *replica.shape)
            replica.restart()
            for key in self._scope.outputs[federate.name]:
                values[federate.name][key] = np.zeros(shape)
                signals.put(federate, key, replica.next_tick, values[federate.name][key])
        first = replicas[0]
        is_cycle = any(link.source in group for link in first.federate.all_links)
        inputs = {} if is_cycle else signals.inputs(first, self._ticks(first), self._programme(first))
        turns = [
            (tick, n, step)
            for n, each in enumerate(replicas)
            for step, tick in enumerate(self._ticks(each).tolist())
        ]
        for tick, member, step in sorted(turns):
            replica = replicas[member]
            with _blaming(group[member]):
                if is_cycle:
                    inputs = signals.inputs(replica, np.array([tick]), self._programme(replica))
                outputs = replica.step({key: each[step % len(each)] for key, each in inputs.items()}, tick)
                for key, series in values[group[member]].items():
                    series[step] = outputs[key]
        if self._horizon and not is_cycle:
            with _blaming(group[0]):
                self._hide_future(first, values[group[0]], self._horizon)

    def _hide_future(self, replica: Replica, values: Values, horizon: Horizon) -> None:
        """A model without inputs may replay data. One whose forecast the agent observes is known by that."""
        federate, ticks = replica.federate, self._ticks(replica)
        known = horizon.stand_ins(ticks, self._present.tick, federate.period, replica.next_tick)
        for key, series in values.items():
            if (federate.name, key) in observed_leads(self._plan):
                replica.restart(with_real_draws=True)
                series[...] = forecast(replica, key, replica.next_tick - federate.period, known)
            elif not federate.links:
                series[...] = series[(known.ravel() - replica.next_tick) // federate.period]

    def _state_driven(self, group: list[str]) -> None:
        """A cycle is stated twice. The first time only gives the ranges of its outputs."""
        ranges = {}
        if any(link.source in group for link in self._replicas[group[0]].federate.all_links):
            kept, self.statements = self.statements, Statements(self.statements.copies)
            self._state_in_turn(group, {})
            ranges = {topic: bounds(signal.values) for topic, signal in self._signals.by_topic.items()}
            self.statements = kept
        self._state_in_turn(group, ranges)

    def _state_in_turn(self, group: list[str], ranges: Mapping[tuple[str, str], tuple[Array, Array]]) -> None:
        """An output that is read before its turn is a variable, which is then tied to it."""
        early: dict[tuple[str, str], Linear] = {}
        for position, name in enumerate(group):
            replica = self._replicas[name]
            for link in replica.federate.all_links:
                if link.source in group[position:] and (link.source, link.port) not in early:
                    source, topic = self._replicas[link.source], (link.source, link.port)
                    early[topic] = self._programme(source, f"/{link.port}").variable(
                        *ranges.get(topic, (-np.inf, np.inf))
                    )
                    self._signals.put(source.federate, link.port, source.next_tick, early[topic])
            programme = self._programme(replica)
            with _blaming(name):
                outputs = self._outputs(replica, programme)
            for key in self._scope.outputs[name]:
                if (name, key) in early:
                    programme.equal(early[name, key], outputs[key])
                self._signals.put(replica.federate, key, replica.next_tick, outputs[key])

    def _outputs(self, replica: Replica, programme: Programme) -> Values:
        ticks, wanted = self._ticks(replica), self._scope.outputs[replica.federate.name]
        inputs = self._signals.inputs(replica, ticks, programme)
        if not states_constraints(replica.model):
            return identify(replica, inputs, ticks, wanted, programme)
        return constrained_outputs(replica, inputs, ticks, wanted, self.statements, self._copy)


def constrained_outputs(
    replica: Replica,
    inputs: Values,
    ticks: Ticks,
    wanted: list[str] | None,
    statements: Statements,
    copy: int,
) -> Values:
    """Let the objects that serve that copy state their constraints. Gives the `wanted` outputs, or all."""
    federate, parts = replica.federate, dict[str, list[Any]]()
    for served in (each for each in replica.runner.objects() if copy in each.copies):
        if served.instance is None:
            own, share = inputs, np.ones(1)
        else:
            own = {key: _of_object(value, copy, served.instance) for key, value in inputs.items()}
            share = 1.0 * (np.arange(federate.n_instances) == served.instance)
        name = f"{federate.name}.{'*' if served.instance is None else served.instance}"
        programme = Programme(statements, name, ticks, federate.n_instances if served.instance is None else 1)
        outputs = served.model.constrain(own, replica.clock(served, ticks), programme)
        if not hasattr(outputs, "keys"):
            raise NoProgramme(f"constrain must return a dict of outputs, not {type(outputs).__name__}")
        for key in outputs if wanted is None else wanted:
            if key not in federate.outputs:
                raise NoProgramme(
                    f"constrain gave '{key}', which is no output. {suggest(key, federate.outputs)}"
                )
            if key not in outputs:
                raise NoProgramme(f"its constraints do not give the output '{key}'")
            value = outputs[key]
            parts.setdefault(key, []).append(
                (value if isinstance(value, Linear) else as_array(value)) * share
            )
    return {key: total(each) for key, each in parts.items()}


def _of_object(value: Any, copy: int, instance: int) -> Any:
    if isinstance(value, Linear):
        return take(take(value, [instance], INSTANCES), [copy], COPIES)
    return value[:, copy % value.shape[COPIES], instance % value.shape[INSTANCES], None, None]


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    """A model that fails on a trial, or in its constraints, has no programme."""
    try:
        yield
    except NoProgramme as error:
        raise NoProgramme(f"{subject}: {error}") from error.__cause__
    except Exception as error:
        raise NoProgramme(f"{subject}: its model raised {type(error).__name__}: {error}") from error
