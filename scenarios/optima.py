"""The most that an episode can earn with perfect foresight, as linear programmes.

An optimum takes a `foresight`, and gives the physical actions of every step and the return that they earn.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from cosimgym_env import CosimError

MOST_ACTIONS = 1500


def linear(foresight: Any) -> tuple[Any, float]:
    """For any scenario whose rewarded topics are linear in the actions. It learns them by trying each."""
    low, high = (np.tile(bound, foresight.steps) for bound in (foresight.low, foresight.high))
    if len(low) > MOST_ACTIONS:
        raise CosimError(f"an episode has {len(low)} actions to choose, and it takes {MOST_ACTIONS} at most")
    trials = np.vstack([low, low + np.diag(high - low)]).reshape(len(low) + 1, foresight.steps, -1)
    topics = {}
    for topic, values in foresight.simulate(trials).items():
        topics[topic] = values[0], np.moveaxis(values[1:] - values[0], 0, -1)
    shares, earned = Programme(foresight, topics, np.ones(len(low))).solve()
    return low + shares * (high - low), earned


def battery_behind_meter(foresight: Any) -> tuple[Any, float]:
    """For the federates `battery` and `meter`. Its variables are four powers a step, in kW."""
    battery, steps, hours = foresight.model("battery"), foresight.steps, foresight.interval_hours
    idle = {topic: values[0] for topic, values in foresight.simulate(np.zeros((1, steps, 1))).items()}
    if foresight.action_names != ["battery.0/P_set"] or len(idle["battery.0/soc"]) != steps:
        raise CosimError("it needs one action, battery.0/P_set, and federates that step with the agent")
    net = (idle["meter.0/P_import"] + idle["meter.0/P_export"])[:, 0] / 1000
    soc = idle["battery.0/soc"][0, 0]
    most_in, most_out = np.clip([foresight.high[0], -foresight.low[0]], 0, battery.max_power) / 1000

    charge, discharge, bought, sold = np.eye(4 * steps).reshape(4, steps, -1)
    stored = charge * battery.charge_efficiency - discharge / battery.discharge_efficiency
    gained = stored.cumsum(axis=0) * hours / battery.capacity
    zero = np.zeros((steps, 1))
    topics = {topic: (values, np.zeros((*values.shape, 1))) for topic, values in idle.items()} | {
        "meter.0/P_import": (zero, 1000 * bought[:, None]),
        "meter.0/P_export": (zero, -1000 * sold[:, None]),
        "meter.0/P_net": (zero, 1000 * (bought - sold)[:, None]),
        "battery.0/P_elec": (zero, 1000 * (charge - discharge)[:, None]),
        "battery.0/soc": (zero + soc, gained[:, None]),
    }
    limits = [np.full(steps, most_in), np.full(steps, most_out), net + most_in, most_out - net]
    programme = Programme(foresight, topics, np.maximum(np.concatenate(limits), 0))
    programme.require(bought - sold - charge + discharge, net)
    programme.require(sold - bought + charge - discharge, -net)
    programme.require(gained, np.full(steps, max(battery.max_soc - soc, 0)))
    programme.require(-gained, np.full(steps, max(soc - battery.min_soc, 0)))
    powers, earned = programme.solve()
    return 1000 * (charge - discharge) @ powers, earned


class Programme:
    """The scenario's own reward terms, over variables x from 0 to `highest`.

    A topic is a pair (base, slope) that means base + slope @ x, where base is intervals by instances.
    """

    def __init__(self, foresight: Any, topics: dict[str, Any], highest: Any) -> None:
        self.topics, self.highest, self.hours = topics, highest, foresight.interval_hours
        self.fixed_cost, self.costs = 0.0, np.zeros(len(highest))
        self.rows: list[Any] = []
        self.limits: list[Any] = []
        self.slacks: list[Any] = []
        self.slack_costs: list[float] = []
        for term, weight, arguments in foresight.terms:
            if term not in ("cost", "band", "peak"):
                raise CosimError(f"it knows the reward terms cost, band and peak, but not {term}")
            getattr(self, term)(weight, **{role: self.read(*each) for role, each in arguments.items()})

    def read(self, topic: str | None, scale: float, offset: float) -> tuple[Any, Any]:
        base, slope = self.topics[topic] if topic else (0.0, 0.0)
        return base * scale + offset, slope * scale + np.zeros(len(self.highest))

    def cost(self, weight: float, power: Any, price: Any) -> None:
        if price[1].any():
            raise CosimError("a price depends on the actions, so the cost is not linear")
        rate = np.asarray(weight * self.hours * price[0])
        self.fixed_cost += (rate * power[0]).sum()
        self.costs += (rate[..., None] * power[1]).sum(axis=(0, 1))

    def band(self, weight: float, value: Any, low: Any = None, high: Any = None) -> None:
        for smaller, larger in ((low, value), (value, high)):
            if smaller and larger:
                room = np.ravel(larger[0] - smaller[0])
                rows = (smaller[1] - larger[1]).reshape(len(room), -1)
                self.require(rows, room, sparse.identity(len(room)), weight * self.hours)

    def peak(self, weight: float, power: Any) -> None:
        base, slope = (each.sum(axis=1) for each in power)
        self.require(slope, -base, np.ones((len(base), 1)), weight)

    def require(self, rows: Any, limits: Any, slacks: Any = None, price: float = 0.0) -> None:
        """rows @ x <= limits + slacks @ s, where s are new variables from 0 up, each at that price."""
        slacks = sparse.coo_matrix((len(limits), 0) if slacks is None else slacks)
        self.rows.append(sparse.coo_matrix(rows))
        self.limits.append(limits)
        self.slacks.append(slacks)
        self.slack_costs += [price] * slacks.shape[1]

    def solve(self) -> tuple[Any, float]:
        """The best x, and its return."""
        self.require(np.zeros((1, len(self.highest))), [0.0])  # SciPy cannot stack no rows at all
        result = linprog(
            np.concatenate([self.costs, self.slack_costs]),
            sparse.hstack([sparse.vstack(self.rows), -sparse.block_diag(self.slacks)]),
            np.concatenate(self.limits),
            bounds=[(0, most) for most in self.highest] + [(0, None)] * len(self.slack_costs),
            method="highs",
        )
        if not result.success:
            raise CosimError(f"its programme has no solution: {result.message}")
        return result.x[: len(self.highest)], -result.fun - self.fixed_cost
