"""The best actions from the present on, for each copy of an env."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import lcm

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.base import states_constraints
from cosimgym_env.model_api.expressions import STEPS, Array, take
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.optimisation.assembly import Assembly
from cosimgym_env.optimisation.bases import Basis, basis_of_equations
from cosimgym_env.optimisation.episode_records import EpisodeRecords
from cosimgym_env.optimisation.forecast_errors import ForecastErrors
from cosimgym_env.optimisation.forecasts import Horizon
from cosimgym_env.optimisation.grid_memory import GridMemory
from cosimgym_env.optimisation.matrices import Matrices
from cosimgym_env.optimisation.predictor import CurrentState, Predictor, at_start, close_all
from cosimgym_env.optimisation.reward_functions import Call, RewardFunction
from cosimgym_env.optimisation.rewards import Approximations, Margins
from cosimgym_env.optimisation.ripple import ripples
from cosimgym_env.optimisation.scope import find_scope
from cosimgym_env.optimisation.solver import Solution, solve, solve_first_step
from cosimgym_env.optimisation.solving_threads import Stop, solve_each
from cosimgym_env.optimisation.surrogates import margins, planned_on, usual_ranges
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.forecasts import as_known_to_mpc


@dataclass(frozen=True)
class PlannedActions:
    """Physical actions as steps by columns, the return that they promise, and the most that any can earn.

    The bound holds for the actions that break the enforced constraints no more than these do.
    """

    actions: Array
    gain: float
    bound: float


class Planner:
    """With a `horizon` it plans on forecasts, and gives only the first step of a plan.

    Making one raises `NoProgramme` for what the plan shows, and `plan` for what the models do.
    """

    def __init__(
        self,
        compiled: CompiledScenario,
        copies: int,
        horizon: Horizon | None = None,
        surrogates: Mapping[str, Fit] | None = None,
        functions: Mapping[str, Call] | None = None,
    ) -> None:
        fits = surrogates or {}
        compiled = as_known_to_mpc(planned_on(compiled, fits)) if horizon else compiled
        self._plan, self._horizon, self._scope = compiled.plan, horizon, find_scope(compiled, bool(functions))
        #: The federates whose own state a plan starts from.
        self.exact = [name for name in self._scope.outputs if name not in fits]
        tangents = {name: RewardFunction(call) for name, call in (functions or {}).items()}
        self._approximations = Approximations(
            fits, margins(fits), ripples(self._plan, fits), usual_ranges(fits), tangents
        )
        self._predictors = {
            name: Predictor(self._plan, self._plan.federates[name], compiled.models[name], copies)
            for name in self._scope.outputs
        }
        #: The periods of the models with summed costs, whose last step in a plan must count in full.
        self._summed = [
            self._plan.federates[name].period
            for name in self._scope.driven
            if compiled.models[name].summed_costs
        ]
        self._time_limit = compiled.loaded.scenario.evaluation.solver_time_limit
        self._bases: dict[int, Basis | None] = {}
        self._records = EpisodeRecords(self._plan)
        self._grids = GridMemory(self._plan, self._scope, self._records)
        self._errors = ForecastErrors(self._plan, self._records)

    def plan(self, current: CurrentState, live: NDArray[np.bool_]) -> Iterator[tuple[int, PlannedActions]]:
        """Each live copy, and its plan."""
        for predictor in self._predictors.values():
            predictor.follow(current, hides_draws=self._horizon is not None)
        copies = np.flatnonzero(live).tolist()
        driven = [self._predictors[name] for name in self._scope.driven]
        objects = [each.runner.objects() for each in driven if states_constraints(each.model)]
        serve_all = all(len(served.copies) == len(live) for each in objects for served in each)
        if self._summed and len({self._end(current, [copy]) for copy in copies}) > 1:
            serve_all = False
        for together in [copies] if serve_all else [[copy] for copy in copies]:
            yield from self._plan_together(current, together)

    def try_start(self, start: float) -> None:
        """State the programme of an episode that begins then, only to raise what `plan` would."""
        assert self._horizon
        current = at_start(self._plan, start, self._horizon.length)
        for predictor in self._predictors.values():
            predictor.follow(current, hides_draws=True)
        self._assemble(current, [0])

    def close(self) -> None:
        close_all(self._predictors)

    def _end(self, current: CurrentState, copies: list[int]) -> int:
        end = int(current.ends[copies].max())
        if not self._horizon:
            return end
        reach = current.tick + self._horizon.length + self._horizon.cycle
        return min(end, reach + -reach % lcm(*self._summed))

    def _assemble(
        self,
        current: CurrentState,
        copies: list[int],
        steps: int | None = None,
        of_grids: Margins | None = None,
    ) -> Assembly:
        horizon, end = self._horizon, self._end(current, copies)
        end = min(end, current.tick + steps * self._plan.federates[AGENT].period) if steps else end
        rough = replace(self._approximations, margins={**self._approximations.margins, **(of_grids or {})})
        if horizon:
            rough = replace(rough, forecast_error=partial(self._errors.usual, current, copies))
        return Assembly(self._plan, self._scope, self._predictors, current, end, horizon, copies[0], rough)

    def _margins_of_grids(self, current: CurrentState, copies: list[int]) -> Margins:
        if not self._grids.tolerances:
            return {}
        if new := self._grids.new_copies(current, copies):
            grids = self._assemble(current, new).grids
            for copy in new:
                self._grids.begin(grids, current, copy)
        return self._grids.margins(current, copies) if self._horizon else {}

    def _plan_together(
        self, current: CurrentState, copies: list[int], steps: int | None = None
    ) -> Iterator[tuple[int, PlannedActions]]:
        horizon, period = self._horizon, self._plan.federates[AGENT].period
        assembly = self._assemble(current, copies, steps, self._margins_of_grids(current, copies))
        planned = assembly.actions[0].shape[STEPS]
        matrices = Matrices(assembly.statements)

        # The MPC applies only its first action.
        chosen = [take(each, [0], STEPS) for each in assembly.actions] if horizon else assembly.actions

        def lost(copy: int, solution: Solution) -> float:
            penalties = assembly.statements.penalties
            return float(sum(matrices.evaluate(each, copy, solution.values).sum() for each in penalties))

        def solve_copy(copy: int, stop: Stop) -> tuple[int, PlannedActions | None]:
            grids = self._grids.refinement(assembly.grids, matrices, current, copy, is_mpc=bool(horizon))
            if horizon:
                basis = self._bases.pop(copy, None)
                if not basis and self._approximations.fits:
                    basis = basis_of_equations(matrices, copy)
                try:
                    solution = proof = solve_first_step(
                        matrices, copy, current.tick + period, basis, stop, grids
                    )
                except NoProgramme:
                    if self._approximations.fits and planned > 1:
                        return copy, None
                    raise
                self._bases[copy] = solution.basis
            else:
                solution = solve(matrices, copy, stop.after(self._time_limit), grids)
                # Only a programme in which the grids' outputs are free is sure to allow all that can happen.
                proof = solve(matrices, copy, stop.after(self._time_limit)) if grids else solution
            actions = np.hstack([matrices.evaluate(each, copy, solution.values) for each in chosen])
            if horizon:
                self._records.of(current, copy).planned = current.tick, actions[0]
                self._errors.expect(
                    current, copy, lambda each: matrices.evaluate(each, copy, solution.values)
                )
            if horizon and grids:
                grids.follow(solution.values)
            gain = solution.gain - lost(copy, solution)
            return copy, PlannedActions(actions, gain, max(proof.bound - lost(copy, proof), gain))

        for copy, found in solve_each(solve_copy, copies):
            if found:
                yield copy, found
            else:  # fitted equations can be too ill-conditioned for a long plan
                yield from self._plan_together(current, [copy], planned // 2)
