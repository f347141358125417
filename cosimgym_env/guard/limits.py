"""One side of an enforced band: how far a trial is beyond it, and what each action can do about that."""

from collections.abc import Iterator
from functools import reduce
from math import gcd
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.guard.effects import Effects
from cosimgym_env.guard.paths import TINY
from cosimgym_env.guard.trial_models import DIRECTION, PARTS, WORST, TrialGrid
from cosimgym_env.guard.trials import Trial, Trials
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.models.simulators.grid import is_extreme, worse_side
from cosimgym_env.optimisation.margins import MOST_IN_A_GRID
from cosimgym_env.optimisation.rewards import SIDES
from cosimgym_env.plan.data import AGENT, Link, Term
from cosimgym_env.plan.enforcement import delay, upstream_outputs, value_range

TOLERANCE = 1e-5, np.inf
#: Each further trial of a grid is a power flow, so its limits are met less closely. The most goes by units.
_SHARE_IN_A_GRID, _TOLERANCES_IN_A_GRID = 1e-2, {"pu": 1e-3, "%": 1.0}
_MOST_MARGIN = 0.25  # of the band's width
_STRAIGHT = np.array([1.0, 0.0])[:, None, None]


class Limit(Protocol):
    """It has a row for each instance, and no action affects two rows."""

    #: For each column of an action, the row that it affects, or -1.
    owners: NDArray[np.intp]
    rows: int
    #: What a unit of excess counts where limits conflict. With 0, it yields to all that have a weight.
    weight: float
    #: A correction may end so far within it: a share of what the actions can do to it, up to a most.
    tolerance: tuple[float, float]
    #: Copies by rows: how far within the limit the value should stay. The excess includes it.
    margin: FloatOrArray = 0.0

    def excess(self, trial: Trial) -> FloatArray:
        """Copies by rows. It is above 0 where the limit is broken."""

    def changes(self, trial: Trial, effects: Effects) -> FloatArray:
        """Levels by copies by columns: how the excess changes if that action alone goes to that level."""

    def worst_part(self, trial: Trial) -> FloatOrArray:
        """The number of the node or branch of a grid that decides the excess, and that `changes` are of."""
        return 0.0

    def excess_of_part(self, trial: Trial, start: Trial) -> FloatArray:
        """At the `worst_part` of the `start`."""
        return trial.measured(self.excess)

    def curvature(self, trial: Trial) -> FloatArray:
        """A slope and a bend: the excess falls by `x` where `changes` promise `slope * x + bend * x**2`."""
        return _STRAIGHT


class BandSide(Limit):
    """Where an action affects several instances of the value, these count as one row."""

    def __init__(self, term: Term, side: str, trials: Trials, effects: Effects) -> None:
        federates, self._trials = trials.plan.federates, trials
        links = {role: federates[AGENT].links[key][0] for role, key in term.topics.items()}
        self.link = links["value"]
        self.sign, self.weight = SIDES[side], term.weight
        #: Where the band has only one side, its other is the end of the port's range.
        self._ends: dict[str, Link | float] = {}
        for each, end in zip(SIDES, value_range(federates, term), strict=True):
            given = float(term.parameters.get(each, np.inf))
            self._ends[each] = links.get(each, given if np.isfinite(given) else end)
        self._limit = self._ends[side]
        period, first = federates[AGENT].period, int(delay(federates, term))
        sources = [federates[link.source] for link in links.values()]
        resolution = gcd(period, *(gcd(each.period, each.first_tick) for each in sources))
        #: From the present, the ticks that the present action governs.
        self.leads = range(first, first + period, resolution)
        #: The last of those ticks ends so many of the agent's steps from now, or lies in the next.
        self.steps, self._period = first // period + 1, period
        upstream = upstream_outputs(federates, [self.link])
        has_grid = any(isinstance(trials.models.get(name), TrialGrid) for name in upstream)
        units = federates[AGENT].inputs[term.topics["value"]].units or ""
        self.tolerance = (
            (_SHARE_IN_A_GRID, _TOLERANCES_IN_A_GRID.get(units, np.inf)) if has_grid else TOLERANCE
        )
        self._most_margin = MOST_IN_A_GRID.get(units, np.inf) if has_grid else np.inf
        reach = effects.reach(self.link)
        moves = side in links and effects.reach(links[side]).any()
        self._is_merged = moves or not effects.can_trace(self.link.source)
        if moves:
            reach = np.vstack([reach, effects.reach(links[side])])
        reach = np.any(reach, axis=0, keepdims=True) if self._is_merged else reach
        self.owners, self.rows = np.where(reach.any(axis=0), reach.argmax(axis=0), -1), len(reach)
        self._has_parts = (
            isinstance(trials.models[self.link.source], TrialGrid)
            and is_extreme(self.link.port)
            and self.sign == worse_side(self.link.port)
            and not self._is_merged
        )
        instance = self.link.instance
        #: Those of the source that the link reads.
        self.instances = slice(instance, instance + 1) if isinstance(instance, int) else slice(None)

    def excess(self, trial: Trial, later: int = 0) -> FloatArray:
        """The worst in the agent's step that begins so many ticks `later`."""
        trials, found = self._trials, []
        for lead in self.leads:
            tick = trials.current.tick + later + lead
            value, bound = trials.sample(trial, self.link, tick), self._at(trial, self._limit, tick)
            found.append(value - bound if self.sign > 0 else bound - value)
        excess: FloatArray = reduce(np.fmax, found)
        if excess.shape[1] != self.rows:
            worst, total = excess.max(axis=1, keepdims=True), np.maximum(excess, 0).sum(axis=1, keepdims=True)
            excess = np.where(worst > 0, total, worst)
        return excess + self.margin

    def changes(self, trial: Trial, effects: Effects) -> FloatArray:
        if self._is_merged:
            return effects.one_at_a_time(trial, self.excess, self.owners >= 0)
        if self.link.source in effects.devices:
            return effects.of_device(trial, self.excess, self.owners)
        return effects.traced(trial, self.link) * self.sign

    def worst_part(self, trial: Trial) -> FloatOrArray:
        return self._of_grid(trial, WORST) if self._has_parts and trial.outputs[self.link.source] else 0.0

    def excess_of_part(self, trial: Trial, start: Trial) -> FloatArray:
        if not (self._has_parts and trial.outputs[self.link.source]):
            return trial.measured(self.excess)
        parts = self._of_grid(trial, PARTS)
        own, worst = (
            np.take_along_axis(parts, self._of_grid(each, WORST)[..., None], 2)[..., 0]
            * self._of_grid(each, DIRECTION).conj()
            for each in (start, trial)
        )
        return np.asarray(trial.measured(self.excess) - (worst - own).real * self.link.scale)

    def curvature(self, trial: Trial) -> FloatArray:
        """A line's power is a parabola in its current, or its drop of voltage. One trial gives its bend."""
        name, grid = self.link.source, self._trials.models[self.link.source]
        if not (self._has_parts and trial.outputs[name]):
            return _STRAIGHT
        assert isinstance(grid, TrialGrid)
        rises = grid.rises(trial.outputs[name][-1], self.link.port)
        real, linear = (each[:, self.instances] * self.link.scale for each in rises)
        bend = (real - linear) / np.maximum(real**2, TINY)
        bend *= abs(bend * real) < 0.5  # beyond that, a tap has moved or the power flow has failed
        return np.array([1 - 2 * bend * real, bend])

    def value(self, trial: Trial) -> FloatArray:
        """As the last of its `steps` ends."""
        return self._trials.sample(
            trial, self.link, self._trials.current.tick + self.steps * self._period - 1
        )

    def keep(self, margins: FloatOrArray) -> None:
        """From now on, with one for each copy and instance of the value."""
        self.margin = (
            np.max(margins, axis=1, keepdims=True) if self._is_merged and np.ndim(margins) else margins
        )

    def difference(self, one: Trial, other: Trial) -> FloatArray:
        """Of the `value`. In a grid it is the largest of any node or branch, which may become the worst."""
        if self._has_parts and one.outputs[self.link.source]:
            differences = abs(self._of_grid(one, PARTS) - self._of_grid(other, PARTS))
            return np.asarray(differences.max(axis=2) * self.link.scale)
        return np.nan_to_num(abs(self.value(one) - self.value(other)))

    def most_margin(self, trial: Trial) -> FloatArray:
        """Larger margins would leave a controller too little of the band."""
        low, high = (
            self._at(trial, each, self._trials.current.tick + self.leads[0]) for each in self._ends.values()
        )
        return np.fmin(_MOST_MARGIN * np.maximum(high - low, 0.0), self._most_margin)

    def _of_grid(self, trial: Trial, suffix: str) -> NDArray[Any]:
        return trial.outputs[self.link.source][-1][self.link.port + suffix][:, self.instances]

    def _at(self, trial: Trial, end: Link | float, tick: int) -> FloatOrArray:
        return self._trials.sample(trial, end, tick) if isinstance(end, Link) else end


def band_sides(trials: Trials, effects: Effects) -> Iterator[BandSide]:
    assert trials.plan.agent
    for term in trials.plan.agent.enforced:
        for side in SIDES:
            if side in term.topics or np.isfinite(term.parameters.get(side, np.inf)):
                yield BandSide(term, side, trials, effects)
