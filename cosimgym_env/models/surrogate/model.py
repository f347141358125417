"""A fitted surrogate as a model: its steps, its constraints, and its state from measurements."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import InstanceOf

from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Port, Programme, Setting, Values
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Mask
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.expressions import STEPS, take, where
from cosimgym_env.model_api.quantities import NonNegative
from cosimgym_env.models.surrogate.constraints import stated_outputs
from cosimgym_env.models.surrogate.dynamics import Coefficients, Response
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.models.surrogate.recorded_days import days_apart, days_to_sunday

_NEAREST_STARTS = 4
#: For the choice of a start, an hour's difference in the time of day counts as so many days.
_DAYS_FOR_AN_HOUR = 5.0
#: The data hold few holidays or none, and a policy that has never met one may do anything on it.
_DAYS_FOR_A_HOLIDAY = 20


@dataclass(frozen=True)
class State:
    """Each array begins with the axes of copies and instances."""

    #: The filters of the outputs, of the drives and of the signals.
    outputs: FloatArray
    drives: FloatArray
    signals: FloatArray
    #: The steps so far.
    age: FloatArray
    #: The outputs that no action affects, and how far they have been from their usual values.
    unaffected: FloatArray
    deviations: FloatArray
    #: It is added to each output, and it multiplies the gain of each input on each output.
    bias: FloatArray
    factor: FloatArray
    #: A further error that is expected in the next step, and then fades.
    residual: FloatArray
    #: The local day, since 1970, on which the simulator behaves as on the next Sunday, or else NaN.
    holiday: FloatArray


@dataclass
class Surrogate(Model):
    """A stand-in for the federate to which `fit` was fitted, with the same ports."""

    fit: InstanceOf[Fit]
    uncertainty: NonNegative = 0.0
    reads_sources: bool = False
    #: If any are listed, only these outputs are stated in a programme.
    wanted: tuple[str, ...] = ()

    vectorised = True
    only_computes = True
    states = ()
    _state: State = field(init=False, repr=False)

    def prepare(self, setting: Setting) -> None:
        self._fit = fit = self.fit
        self._dynamics, self._days = fit.dynamics, fit.unaffected
        self._sources = fit.sources if self.reads_sources else []
        self.inputs, self.outputs = fit.inputs | dict.fromkeys(self._sources, Port()), fit.outputs
        #: Its outputs hold for so many of the federate's steps.
        self._stride = round(fit.period / setting.dt)
        if abs(self._stride * setting.dt - fit.period) > 1e-6:
            raise ParameterError(
                "path",
                f"it was fitted for steps of {fit.period:g} s, which is no multiple of this federate's "
                f"{setting.dt:g} s. Change real_period, or fit it again",
            )
        if len(fit.dynamics.low) not in (1, setting.instances):
            raise ParameterError(
                "path", f"it was fitted for {len(fit.dynamics.low)} instances; set n_instances"
            )
        self._known = fit.dynamics.signals.names[: -len(self._days.names) or None]
        self._knows_future = True

    def reset(self, episode: Episode) -> Values:
        fit, dynamics = self._fit, self._dynamics
        shape = np.broadcast_shapes(
            *map(np.shape, (episode.timestamp, episode.seed, episode.instance)), (1, 1)
        )
        local = np.broadcast_to(Clock(episode, 0.0, episode.dt).local, shape)
        hours = abs((local[..., None] - fit.start_times + DAY / 2) % DAY - DAY / 2) / 3600
        distances = days_apart(local[..., None] / DAY, fit.start_times / DAY) + _DAYS_FOR_AN_HOUR * hours
        count = np.minimum(
            1 + (_NEAREST_STARTS - 1) * np.minimum(self.uncertainty, 1.0), len(fit.start_times)
        )
        rank = np.broadcast_to(episode.uniform("start") * count, shape).astype(np.intp)
        chosen = np.take_along_axis(distances.argsort(kind="stable"), rank[..., None], -1)[..., 0]
        outputs = fit.start_outputs[chosen, np.arange(shape[1]) % len(dynamics.low)]
        for column, name in enumerate(dynamics.outputs.names):
            outputs[..., column] = episode.init_state.get(name, outputs[..., column])
        self._begin(outputs, self._days.replayed(local - fit.period), local)

        def draws(stream: str, like: FloatArray) -> FloatArray:
            numbers = episode.normal(stream, np.arange(like[0, 0].size)[:, None, None])
            return np.moveaxis(np.clip(numbers, -2, 2) * self.uncertainty, 0, -1).reshape(like.shape)

        state, has_holiday = self._state, np.greater(self.uncertainty, 0) & any(self._days.by_weekday)
        holiday = local // DAY + np.floor(episode.uniform("holiday") * _DAYS_FOR_A_HOLIDAY)
        self._state = replace(
            state,
            holiday=np.where(has_holiday, holiday, np.nan),
            bias=draws("bias", state.bias) * fit.uncertainty.offset,
            factor=np.exp(draws("gain", state.factor) * fit.uncertainty.gain),
        )
        self._knows_future = True
        return self._given()

    def step(self, inputs: Values, clock: Clock) -> Values:
        state, local = self._state, self._own_time(clock.local)
        is_due = np.broadcast_to(np.rint(clock.elapsed / clock.dt) % self._stride == 0, local.shape)
        if is_due.any():
            self._advance(inputs, self._coming(inputs, local[None])[0], local)
            self._keep(state, ~is_due)
        return self._given()

    def constrain(self, inputs: Values, clock: Clock, programme: Programme) -> Values:
        state, dynamics = self._state, self._dynamics
        is_due = np.rint(clock.elapsed[:, 0, 0] / clock.dt) % self._stride == 0
        due, held = np.flatnonzero(is_due), self._given()
        if not len(due):
            return held
        local = self._own_time(clock.local[due])
        inputs = {key: take(each, due, STEPS) for key, each in inputs.items()}
        unaffected = self._coming(inputs, local)
        signals = self._signals(inputs, unaffected)
        filters, latest = np.empty((len(due), *state.signals.shape)), self._signal_filters(signals[0])
        for step, values in enumerate(signals):
            filters[step] = latest = dynamics.filtered(latest, values)
        age = state.age + np.arange(len(due))[:, None, None]
        coefficients = self._coefficients(
            dynamics.features(signals, filters, local, age), (age - state.age)[..., None]
        )
        outputs = stated_outputs(
            dynamics,
            coefficients,
            state.outputs,
            state.drives,
            inputs,
            programme.at(due),
            self._knows_future,
            self.wanted or held,
        )
        outputs |= {
            name: unaffected[..., column] for column, name in enumerate(self._days.names) if name in held
        }
        if self._stride == 1:
            return outputs
        steps = np.cumsum(is_due)[:, None, None] - 1
        return {
            name: where(steps < 0, held[name], take(each, steps.ravel().clip(0), STEPS))
            for name, each in outputs.items()
        }

    def redraw(self, clock: Clock) -> None:
        """From now on, the outputs that no action affects are forecast, and not replayed."""
        self._knows_future = False

    def start_from(self, outputs: Values, clock: Clock, mask: Mask) -> None:
        """Let the masked copies forget their past, and go on from measured outputs. NaN is not measured."""
        state, local = self._state, np.broadcast_to(clock.local, self._state.age.shape)
        latest = self._dynamics.outputs.physical(state.outputs[..., 0, :])
        self._begin(
            _measured(outputs, self._dynamics.outputs.names, latest),
            _measured(outputs, self._days.names, self._days.usual(local - self._fit.period)),
            local,
        )
        self._keep(state, ~mask[:, None])

    def follow(self, inputs: Values, outputs: Values, clock: Clock) -> None:
        """Take one of the fit's steps, in which the real federate had those inputs and gave those outputs."""
        state, dynamics = self._state, self._dynamics
        local = np.broadcast_to(clock.local, state.age.shape)
        expected = self._days.forecast(local[None], state.deviations)[0]
        response = self._advance(inputs, _measured(outputs, self._days.names, expected), local)
        values = _measured(outputs, dynamics.outputs.names, dynamics.outputs.physical(response.outputs))
        values = dynamics.outputs.standard(values)
        # An output that a setpoint or a limit holds says nothing about its bias.
        is_held = (response.demand > 0) @ (dynamics.to_tracked != 0) if dynamics.setpoints else False
        is_free = ~(is_held | (response.unlimited < dynamics.low))
        error = (values - response.outputs + state.residual) * is_free
        self._state = replace(
            self._state,
            outputs=dynamics.filtered(state.outputs, values),
            bias=state.bias + error * self._fit.period / self._fit.horizon,
            residual=error * self._fit.uncertainty.persistence,
        )

    def get_state(self) -> dict[str, Any]:
        return dict(vars(self._state))

    def set_state(self, state: dict[str, Any]) -> None:
        self._state, self._knows_future = State(**state), True

    def _begin(self, outputs: FloatArray, unaffected: FloatArray, local: FloatArray) -> None:
        dynamics, shape = self._dynamics, local.shape
        filters = len(dynamics.time_constants)
        deviation = unaffected - self._days.usual(local - self._fit.period)
        self._state = State(
            dynamics.outputs.standard(outputs)[..., None, :].repeat(filters, axis=-2),
            np.zeros((*shape, filters, len(dynamics.drives))),
            np.zeros((*shape, filters, len(dynamics.signals.names))),
            np.zeros(shape),
            unaffected,
            deviation[..., None, :].repeat(2, axis=-2),
            np.zeros(outputs.shape),
            np.ones((*shape, *dynamics.weights.effort.shape[1:])),
            np.zeros(outputs.shape),
            np.full(shape, np.nan),
        )

    def _own_time(self, local: FloatOrArray) -> FloatArray:
        """The local time by which the simulator's own schedules go, for each copy and instance."""
        holiday = self._state.holiday
        return np.where(local // DAY == holiday, local + days_to_sunday(holiday) * DAY, local)

    def _advance(self, inputs: Values, unaffected: FloatArray, local: FloatArray) -> Response:
        state, dynamics = self._state, self._dynamics
        signals = self._signals(inputs, unaffected)
        filters = dynamics.filtered(self._signal_filters(signals), signals)
        offset, gain, share = self._coefficients(dynamics.features(signals, filters, local, state.age), 0.0)
        controlled = dynamics.inputs.standard(_columns(inputs, dynamics.inputs.names, local.shape))
        drives = dynamics.drive_values(controlled)
        forced = offset + (gain * dynamics.driven(drives, state.drives)).sum(axis=-2)
        response = dynamics.respond(state.outputs, forced, dynamics.targets(controlled), gain, share)
        self._state = replace(
            state,
            outputs=dynamics.filtered(state.outputs, response.outputs),
            drives=dynamics.filtered(state.drives, drives),
            signals=filters,
            age=state.age + 1,
            residual=state.residual * self._fit.uncertainty.persistence,
            unaffected=unaffected,
            deviations=self._days.followed(state.deviations, unaffected, local),
        )
        return response

    def _coming(self, inputs: Values, local: FloatArray) -> FloatArray:
        """The outputs that no action affects, in the coming steps."""
        days = self._days
        values = days.replayed(local) if self._knows_future else days.forecast(local, self._state.deviations)
        values[..., len(days.names) - len(self._sources) :] = _columns(inputs, self._sources, local.shape)
        return values

    def _signals(self, inputs: Values, unaffected: FloatArray) -> FloatArray:
        known = _columns(inputs, self._known, unaffected.shape[:-1])
        return self._dynamics.signals.standard(np.concatenate([known, unaffected], axis=-1))

    def _signal_filters(self, signals: FloatArray) -> FloatArray:
        """They begin at the signals of the first step."""
        return np.where(self._state.age[..., None, None] > 0, self._state.signals, signals[..., None, :])

    def _coefficients(self, features: FloatArray, leads: FloatArray | float) -> Coefficients:
        offset, gain, share = self._dynamics.coefficients(features)
        offset += self._state.residual * self._fit.uncertainty.persistence**leads
        return Coefficients(offset + self._state.bias, gain * self._state.factor, share)

    def _keep(self, old: State, mask: Mask) -> None:
        """Give the masked copies and instances their old state back."""
        if mask.any():
            pairs = zip(vars(old).values(), vars(self._state).values(), strict=True)
            self._state = State(*(np.where(mask.T, first.T, second.T).T for first, second in pairs))

    def _given(self) -> Values:
        dynamics, state = self._dynamics, self._state
        values = np.concatenate([dynamics.outputs.physical(state.outputs[..., 0, :]), state.unaffected], -1)
        given = {}
        for column, name in enumerate([*dynamics.outputs.names, *self._days.names][: len(self.outputs)]):
            is_whole = self.outputs[name].type != "double"
            given[name] = np.rint(values[..., column]) if is_whole else values[..., column]
        return given


def _columns(values: Values, names: list[str], shape: tuple[int, ...]) -> FloatArray:
    columns = np.empty((*shape, len(names)))
    for column, name in enumerate(names):
        columns[..., column] = values[name]
    return columns


def _measured(values: Values, names: list[str], otherwise: FloatArray) -> FloatArray:
    columns = _columns(values, names, otherwise.shape[:-1])
    return np.where(np.isfinite(columns), columns, otherwise)
