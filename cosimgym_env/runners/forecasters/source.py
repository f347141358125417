"""A source with its past, and with the forecasters that its plan names."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from math import inf

import numpy as np

from cosimgym_env.datafiles import FileModel
from cosimgym_env.model_api import Clock, Episode, Source, timezones
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.model_api.quantities import TEMPERATURE_UNITS
from cosimgym_env.plan.data import FederatePlan, Plan
from cosimgym_env.plan.episodes import TIME_TOLERANCE
from cosimgym_env.runners.forecasters.draws import OTHER_SEED, expected_value, follows_the_episode
from cosimgym_env.runners.forecasters.learnt import Weights, learnt
from cosimgym_env.runners.forecasters.past import Past, Steps, are_within
from cosimgym_env.runners.forecasters.simple import by_function, persistence
from cosimgym_env.user_code import load


class ForecastedSource(Source):
    """`typical` makes the source with fixed values for its drawn parameters, for `learnt` to be fitted on.

    The fit is then the same for every copy and episode. `weights` keeps it, by output, for later objects.
    """

    def __init__(
        self,
        source: Source,
        plan: Plan,
        federate: FederatePlan,
        typical: Callable[[], Source] | None,
        weights: dict[str, Weights],
    ) -> None:
        self._source, self._plan, self._federate = source, plan, federate
        self._make_typical, self._weights = typical, weights
        self._file = source if isinstance(source, FileModel) else None
        self._first_times: dict[str, float] = {}
        self._opened = ExitStack()
        self._opened.callback(source.close)
        self.outputs = source.outputs

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        return self._source.value(output, clock)

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        name, port = self._federate.forecasters.get(output, "exact"), self.outputs[output]
        if name in ("exact", "column"):
            return self._source.forecast(output, clock, lead)
        if name == "expected":
            values = expected_value(self._source, output, clock.after(lead)) + 0 * lead
        elif np.ndim(clock.episode.instance):
            values = self._from_the_past(output, clock, lead)
        else:
            values = self._from_the_past(output, clock, np.reshape(lead, (-1, 1, 1))).reshape(np.shape(lead))
        if port.type != "double":
            values = np.rint(values)
        if port.low is not None or port.high is not None:
            values = np.clip(values, port.low, port.high)
        return self._file.with_errors(output, clock, lead, values) if self._file else values

    def value_before(self, output: str, episode: Episode, steps: int) -> FloatOrArray:
        """The value so many steps before the episode.

        If that is missing or in a test period, it is the one at the start, where a controller can know that.
        Otherwise it is the latest that is known, or else the one nearest to 0.
        """
        assert self._plan.agent
        start, dt, port = episode.timestamp, episode.dt, self.outputs[output]
        back = np.asarray(steps * dt)
        for first, last in reversed(self._plan.agent.test):  # only an episode within one may remember it
            is_hidden = (start >= last) & (start - back < last) & (start - back + dt > first)
            back = np.where(is_hidden, (np.ceil((start - first) / dt) + 1) * dt, back)
        clock = Clock(episode, -(back if back.ndim else back.item()), dt)
        try:
            values = self._before_the_episode(output, clock)
        except (LookupError, ValueError):  # a source's own table may begin with the scenario
            if np.all(clock.timestamp >= self._plan.start):
                raise
            values, is_later = np.nan, clock.timestamp >= self._plan.start
            if np.any(is_later):  # other copies
                later = self._before_the_episode(output, Clock(episode, clock.elapsed * is_later, dt))
                values = np.where(is_later, later, np.nan)
        if np.any(is_lacking := (back > steps * dt) | ~np.isfinite(values)):
            at_start = self._known_at_start(output, Clock(episode, 0.0, dt))
            values = np.where(is_lacking & np.isfinite(at_start), at_start, values)
        nearest = min(max(0.0, port.low or 0.0), inf if port.high is None else port.high)
        values = np.where(np.isfinite(values), values, nearest)
        return values if values.ndim else values.item()

    def close(self) -> None:
        self._opened.close()

    def _known_at_start(self, output: str, clock: Clock) -> FloatOrArray:
        """NaN unless the output is known ahead, or can be measured at an instant."""
        port = self.outputs[output]
        if self._file and not port.known_ahead:
            return self._file.reading(output, clock)
        is_known = port.known_ahead or port.units in TEMPERATURE_UNITS
        return self._source.value(output, clock) if is_known else np.nan

    def _before_the_episode(self, output: str, clock: Clock) -> FloatOrArray:
        """NaN before a file's data, and for a source that counts its time from the episode's start."""
        if self._file:
            has_data = clock.timestamp >= self._file.first_time - TIME_TOLERANCE
            return np.where(has_data, self._source.value(output, clock), np.nan)
        if self._federate.vectorised:
            return self._source.value(output, clock) if np.isfinite(self._first_time(output)) else np.nan
        # It takes no arrays, so it is asked for the same time in two other episodes.
        episodes = (
            (replace(clock.episode, timestamp=clock.timestamp - each), each) for each in (0.0, clock.dt)
        )
        one, other = (
            self._source.value(output, Clock(episode, each, clock.dt)) for episode, each in episodes
        )
        return one if one == other else np.nan

    def _from_the_past(self, output: str, clock: Clock, lead: FloatArray) -> FloatArray:
        public = self._file.published_lead(output, clock) if self._file else 0.0
        issued = clock.elapsed + public + np.zeros((1,) * np.ndim(lead))
        origin = Clock(clock.episode, issued.reshape(-1, *issued.shape[-2:]).min(axis=0), clock.dt)
        now = np.rint((issued - origin.elapsed) / clock.dt).astype(np.intp)
        leads = np.rint((lead - public) / clock.dt).astype(np.intp)
        values = self._forecaster(output)(self._past(output, origin), now, np.maximum(leads, 1))
        values = np.where(np.isnan(values), 0.0, values)
        if (leads > 0).all():
            return values
        return np.where(leads > 0, values, self._source.value(output, clock.after(np.minimum(lead, public))))

    def _forecaster(self, output: str) -> Callable[[Past, Steps, Steps], FloatArray]:
        name = self._federate.forecasters[output]
        if name == "persistence":
            return persistence
        if name != "learnt":
            return partial(by_function, name if callable(name) else load(name))
        if output not in self._weights:
            self._weights[output] = Weights(self._plan.start, self._plan.seconds(self._federate.period))
        return partial(learnt, self._weights[output], partial(self._training_periods, output))

    def _past(self, output: str, origin: Clock) -> Past:
        """Only an episode that begins in a test period remembers test periods from before its start."""
        assert self._plan.agent
        episode, tests, first = origin.episode, self._plan.agent.test, self._first_time(output)
        if not self._file and np.ndim(episode.seed) > 2:  # a block of steps, with a seed for each
            origin = Clock(replace(episode, seed=episode.seed[-1]), origin.elapsed, origin.dt)
        is_test = are_within(tests, episode.timestamp, origin.dt)
        since = np.where(is_test, np.minimum(first, episode.timestamp), episode.timestamp)
        edges = np.maximum([first, *np.ravel(tests), self._plan.end], first)
        return Past(self._source, output, origin, since, list(zip(edges[::2], edges[1::2], strict=True)))

    def _training_periods(self, output: str) -> Past:
        assert self._plan.agent
        spans = self._plan.agent.train if np.isfinite(self._first_time(output)) else []
        return Past(self._typical, output, self._scenario_start, np.inf, spans)

    def _first_time(self, output: str) -> float:
        """From which the source has values outside an episode."""
        if self._file:
            return self._file.first_time
        if output not in self._first_times:
            has_none = follows_the_episode(self._typical, output, self._scenario_start)
            self._first_times[output] = np.inf if has_none else self._plan.start
        return self._first_times[output]

    @cached_property
    def _typical(self) -> Source:
        if not self._make_typical:
            return self._source
        source = self._make_typical()
        self._opened.callback(source.close)
        return source

    @cached_property
    def _scenario_start(self) -> Clock:
        plan, federate = self._plan, self._federate
        instance = np.arange(federate.n_instances)[None] if federate.takes_arrays else 0
        dt, zone = plan.seconds(federate.period), timezones.zone(plan.timezone)
        return Clock(Episode(plan.start, zone, {}, instance, OTHER_SEED.item(), dt=dt), 0.0, dt)
