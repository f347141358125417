"""Electrical storage: a battery that stays, and one that drives away each day."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Port, Programme, Setting, Values
from cosimgym_env.model_api.arrays import BoolOrArray, FloatOrArray
from cosimgym_env.model_api.elementwise import anywhere, clip, maximum, minimum, where
from cosimgym_env.model_api.quantities import (
    ANY_POWER,
    KWH,
    Efficiency,
    Fraction,
    Hour,
    NonNegative,
    Positive,
    largest,
)

_HOUR = 3600.0
_SOC = Port("1", 0, 1, description="state of charge", is_state=True)


def _initial_soc(episode: Episode, default: FloatOrArray) -> FloatOrArray:
    soc = episode.init_state.get("soc", default)
    if anywhere((soc < 0) | (soc > 1)):
        worst = np.max(soc) if np.max(soc) > 1 else np.min(soc)
        raise CosimError(f"init_state soc is {worst:g}, but it is a share of the capacity: give 0 to 1")
    return soc


@dataclass
class Battery(Model):
    """A battery that follows a power setpoint as far as its power and charge limits allow."""

    capacity: Positive = 10.0  # kWh
    max_power: Positive = 5000.0  # W, at the terminals, in either direction
    charge_efficiency: Efficiency = 0.95
    discharge_efficiency: Efficiency = 0.95
    min_soc: Fraction = 0.0
    max_soc: Fraction = 1.0

    vectorised = True
    states = ()
    outputs = {
        "P_elec": Port(
            "W", -ANY_POWER, ANY_POWER, description="power at the terminals; charging is positive"
        ),
        "soc": _SOC,
        "E_stored": Port("kWh", 0, ANY_POWER, description="soc times capacity", is_state=True),
    }

    def prepare(self, setting: Setting) -> None:
        if anywhere(self.min_soc >= self.max_soc):
            raise ParameterError("min_soc", "it must be below max_soc")
        limit = largest(self.max_power)
        self.inputs = {"P_set": Port("W", -limit, limit, description="power asked for; charging is positive")}
        soc_per_watt = setting.dt / (self.capacity * KWH)
        self._charging = soc_per_watt * self.charge_efficiency
        self._discharging = soc_per_watt / self.discharge_efficiency

    def reset(self, episode: Episode) -> Values:
        self.soc = _initial_soc(episode, (self.min_soc + self.max_soc) / 2)
        return {"P_elec": 0.0, "soc": self.soc, "E_stored": self.soc * self.capacity}

    def step(self, inputs: Values, clock: Clock) -> Values:
        asked = clip(inputs["P_set"], -self.max_power, self.max_power)
        soc_per_watt = where(asked > 0, self._charging, self._discharging)
        # A battery that starts outside its limits may move towards them, and does not jump there.
        lowest, highest = minimum(self.min_soc, self.soc), maximum(self.max_soc, self.soc)
        unlimited = self.soc + asked * soc_per_watt
        soc = clip(unlimited, lowest, highest)
        power = where(soc == unlimited, asked, (soc - self.soc) / soc_per_watt)
        self.soc = soc
        return {"P_elec": power, "soc": soc, "E_stored": soc * self.capacity}

    def constrain(self, inputs: Values, clock: Clock, programme: Programme) -> Values:
        lowest, highest = minimum(self.min_soc, self.soc), maximum(self.max_soc, self.soc)
        before, soc = programme.state(self.soc, lowest, highest)
        most_in = programme.maximum(self.max_soc - before, 0.0) / self._charging
        most_out = programme.maximum(before - self.min_soc, 0.0) / self._discharging
        asked = programme.clip(inputs["P_set"], -self.max_power, self.max_power)
        charge, discharge = programme.split(programme.clip(asked, -most_out, most_in))
        programme.equal(soc, before + charge * self._charging - discharge * self._discharging)
        return {"P_elec": charge - discharge, "soc": soc, "E_stored": soc * self.capacity}


@dataclass
class EVCharger(Model):
    """A home charger, and a car that leaves and returns at random times each day. It may also discharge."""

    capacity: Positive = 50.0  # kWh
    max_power: Positive = 7400.0  # W, from the grid
    charge_efficiency: Efficiency = 0.9
    target_soc: Fraction = 0.8
    trip_energy: NonNegative = 10.0  # kWh, on average
    departure_hour: Hour = 7.5
    arrival_hour: Hour = 18.0
    spread_hours: NonNegative = 1.0
    max_discharge: NonNegative = 0.0  # W, to the grid
    discharge_efficiency: Efficiency = 0.9
    min_soc: Fraction = 0.2  # discharging stops here

    vectorised = True
    states = ()
    inputs = {"modulation": Port("1", 0, 1, default=1.0, description="share of max_power")}
    outputs = {
        "P_elec": Port("W", 0, ANY_POWER, description="electrical power drawn"),
        "P_shortfall": Port("W", 0, ANY_POWER, description="charge missing at departure, over the step"),
        "soc": _SOC,
        "connected": Port(
            "1", 0, 1, type="boolean", description="the car can charge in the coming step", is_state=True
        ),
        "time_left": Port("h", 0, 48, description="until departure; 0 while the car is away", is_state=True),
    }

    def prepare(self, setting: Setting) -> None:
        self._hours_away = (self.arrival_hour - self.departure_hour) % 24
        shortest = np.min(minimum(self._hours_away, 24 - self._hours_away) - 2 * self.spread_hours)
        if shortest * _HOUR < setting.dt:
            raise ParameterError(
                "spread_hours",
                f"a stay or a trip could be as short as {max(shortest, 0):g} h, which is less than a step of "
                f"{setting.dt / _HOUR:g} h. Lower spread_hours or the period, or move departure_hour and "
                "arrival_hour apart",
            )
        self._watts_per_soc = self.capacity * KWH / (self.charge_efficiency * setting.dt)
        self._supplied_per_soc = self.capacity * KWH * self.discharge_efficiency / setting.dt
        self._can_discharge = anywhere(self.max_discharge > 0)
        if self._can_discharge:
            share = Port("1", -1, 1, default=1.0, description="share of max_power; below 0, of max_discharge")
            power = Port("W", -ANY_POWER, ANY_POWER, description="electrical power; charging is positive")
            self.inputs, self.outputs = {"modulation": share}, EVCharger.outputs | {"P_elec": power}

    def _draw_trip(
        self, episode: Episode, day: FloatOrArray
    ) -> tuple[FloatOrArray, FloatOrArray, FloatOrArray]:
        """The departure and the arrival in local hours since 1970, and the state of charge that it takes."""
        usual = day * 24 + self.departure_hour
        return (
            usual + self.spread_hours * (2 * episode.uniform("departure", day) - 1),
            usual + self._hours_away + self.spread_hours * (2 * episode.uniform("arrival", day) - 1),
            self.trip_energy / self.capacity * (0.5 + episode.uniform("trip", day)),
        )

    def _outputs(self, now: Any, power: Any, shortfall: Any) -> Values:
        return {
            "P_elec": power,
            "P_shortfall": shortfall,
            "soc": self.soc,
            "connected": self.connected,
            "time_left": where(self.connected, maximum(self.departure - now, 0.0), 0.0),
        }

    def reset(self, episode: Episode) -> Values:
        now = Clock(episode, 0.0, 0.0).local / _HOUR
        self.day: Any = (now - self.departure_hour + self.spread_hours) // 24
        self.departure, self.arrival, self.trip_soc = self._draw_trip(episode, self.day)
        self._move_on(episode, now >= self.arrival)
        self.connected = now < self.departure
        self.soc = _initial_soc(episode, 0.5)
        return self._outputs(now, 0.0, 0.0)

    def _move_on(self, episode: Episode, arrived: BoolOrArray) -> None:
        """Cars that have arrived get the next day's trip."""
        if anywhere(arrived):  # drawing is slow
            self.day = self.day + arrived
            departure, arrival, trip_soc = self._draw_trip(episode, self.day)
            self.departure = where(arrived, departure, self.departure)
            self.arrival = where(arrived, arrival, self.arrival)
            self.trip_soc = where(arrived, trip_soc, self.trip_soc)

    def step(self, inputs: Values, clock: Clock) -> Values:
        offered = clip(inputs["modulation"], 0.0, 1.0) * self.max_power * self.connected
        power = minimum(offered, (1 - self.soc) * self._watts_per_soc)
        soc = minimum(self.soc + power / self._watts_per_soc, 1.0)
        if self._can_discharge:
            asked = clip(-inputs["modulation"], 0.0, 1.0) * self.max_discharge * self.connected
            supplied = minimum(asked, maximum(soc - self.min_soc, 0.0) * self._supplied_per_soc)
            power, soc = power - supplied, maximum(soc - supplied / self._supplied_per_soc, 0.0)

        end = clock.after(clock.dt).local / _HOUR
        leaves, arrives = self.connected & (end >= self.departure), end >= self.arrival
        missing = maximum(maximum(self.target_soc, self.trip_soc) - soc, 0.0) * leaves
        self.soc = maximum(soc + missing - self.trip_soc * leaves, 0.0)
        self.connected = (self.connected ^ leaves) | arrives
        self._move_on(clock.episode, arrives)
        return self._outputs(end, power, missing * self._watts_per_soc)

    def constrain(self, inputs: Values, clock: Clock, programme: Programme) -> Values:
        connected, leaves, trip_soc, lowest = self._coming_trips(clock)
        before, after = programme.state(self.soc, lowest, 1.0)
        # The limits are shares of the full power, as the modulation is.
        most_in = (1 - before) * (self._watts_per_soc / self.max_power * connected)
        if self._can_discharge:
            spare = programme.maximum(before - self.min_soc, 0.0) * self._supplied_per_soc
            most_out = spare * (connected / where(self.max_discharge > 0, self.max_discharge, np.inf))
            asked = programme.clip(inputs["modulation"], -1.0, 1.0)
            charging, supplying = programme.split(programme.clip(asked, -most_out, most_in))
        else:
            charging, supplying = (
                programme.clip(programme.clip(inputs["modulation"], 0.0, 1.0), 0.0, most_in),
                0.0,
            )
        drawn, supplied = charging * self.max_power, supplying * self.max_discharge
        soc = before + drawn / self._watts_per_soc - supplied / self._supplied_per_soc
        missing = programme.maximum((maximum(self.target_soc, trip_soc) - soc) * leaves, 0.0)
        programme.equal(after, soc + missing - trip_soc)
        return {"P_elec": drawn - supplied, "P_shortfall": missing * self._watts_per_soc, "soc": after}

    def redraw(self, clock: Clock) -> None:
        """`time_left` shows the departure, but nothing shows the trip."""
        _, self.arrival, self.trip_soc = self._draw_trip(clock.episode, self.day)

    def _coming_trips(self, clock: Clock) -> tuple[Any, Any, Any, Any]:
        """For each step: whether the car can charge, whether it leaves, the trip's soc, and the least soc."""
        end = np.maximum.accumulate(clock.after(clock.dt).local / _HOUR)
        is_first = (np.arange(len(end)) == 0)[:, None, None]

        def at_start(at_end: Any, now: Any) -> Any:
            return np.where(is_first, now, np.roll(at_end, 1, axis=0))

        day, trip = self.day, (self.departure, self.arrival, self.trip_soc)
        is_away_now, is_due = np.logical_not(self.connected), np.ones(end.shape, bool)
        connected, leaves, trip_soc, lowest = False, False, 0.0, minimum(self.soc, self.min_soc)
        while is_due.any():
            departure, arrival, used = trip
            has_left = (is_due & (end >= departure)) | is_away_now
            had_left = at_start(has_left, is_away_now)
            departs = has_left & ~had_left
            connected, leaves, trip_soc = (
                connected | (is_due & ~had_left),
                leaves | departs,
                trip_soc + used * departs,
            )
            on_return = np.clip(self.target_soc - used, 0.0, self.min_soc)
            lowest = np.where(has_left & ~is_away_now, on_return, lowest)
            day, is_due, is_away_now = day + 1, at_start(is_due & (end >= arrival), False), np.False_
            trip = self._draw_trip(clock.episode, day)
        return connected, leaves, trip_soc, lowest
