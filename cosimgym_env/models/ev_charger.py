"""A charger for electric cars. `car_stays.py` says when a car is there."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from cosimgym_env.datafiles.file_options import FileOptions
from cosimgym_env.datafiles.sessions import Role, read_sessions
from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Port, Programme, Setting, Values
from cosimgym_env.model_api.arrays import FloatOrArray
from cosimgym_env.model_api.elementwise import anywhere, ceil, clip, maximum, minimum, where
from cosimgym_env.model_api.quantities import (
    ANY_POWER,
    KWH,
    Efficiency,
    Fraction,
    Hour,
    NonNegative,
    Positive,
)
from cosimgym_env.models.battery import SOC, initial_soc
from cosimgym_env.models.car_stays import DailyTrips, RecordedStays

_HOUR = 3600.0
_OF_DAILY_TRIPS = ("target_soc", "trip_energy", "departure_hour", "arrival_hour", "spread_hours")
_OF_A_FILE = ("columns", *(each.name for each in fields(FileOptions)))
#: A power this much below `min_power` still charges, since actions and solutions are rounded.
_ROUNDING = 5e-6


@dataclass
class EVCharger(FileOptions, Model):
    """A charger with a car that makes a random trip each day, or with recorded sessions. It may discharge."""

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
    min_power: NonNegative = 0.0  # W; below it, the car does not charge
    #: A table with the arrival, departure and energy of each session, in place of the daily trip.
    sessions: Path | None = None
    #: The table's names for `arrival`, `departure`, `energy` and `charger`.
    columns: dict[Role, str | tuple[str, str]] = field(default_factory=dict)

    vectorised = True
    only_computes = True
    states = ()
    inputs = {"modulation": Port("1", 0, 1, default=1.0, description="share of max_power")}
    outputs = {
        "P_elec": Port("W", 0, ANY_POWER, description="electrical power drawn"),
        "P_shortfall": Port("W", 0, ANY_POWER, description="charge missing at departure, over the step"),
        "soc": SOC,
        "connected": Port(
            "1", 0, 1, type="boolean", description="the car can charge in the coming step", is_state=True
        ),
        "time_left": Port("h", 0, 48, description="until departure; 0 while the car is away", is_state=True),
        "E_needed": Port("kWh", 0, ANY_POWER, description="still to be drawn for this car", is_state=True),
        "P_needed": Port("W", 0, ANY_POWER, description="draws E_needed by the departure", is_state=True),
    }

    def prepare(self, setting: Setting) -> None:
        if anywhere(self.min_power > self.max_power):
            raise ParameterError("min_power", "it must not be above max_power")
        self._watts_per_soc = self.capacity * KWH / (self.charge_efficiency * setting.dt)
        self._supplied_per_soc = self.capacity * KWH * self.discharge_efficiency / setting.dt
        self._kwh_per_soc = self.capacity / self.charge_efficiency
        self._wanted_soc, self._hours_a_step = 1.0 if self.sessions else self.target_soc, setting.dt / _HOUR
        self._can_discharge, self._has_minimum = (
            anywhere(self.max_discharge > 0),
            anywhere(self.min_power > 0),
        )
        if self._can_discharge:
            share = Port("1", -1, 1, default=1.0, description="share of max_power; below 0, of max_discharge")
            power = Port("W", -ANY_POWER, ANY_POWER, description="electrical power; charging is positive")
            self.inputs, self.outputs = {"modulation": share}, EVCharger.outputs | {"P_elec": power}
        self._stays = self._recorded_stays(self.sessions, setting) if self.sessions else self._trips(setting)

    def _trips(self, setting: Setting) -> DailyTrips:
        self._refuse(_OF_A_FILE, "it describes the table of sessions; give sessions, or remove this")
        hours = self.departure_hour, self.arrival_hour, self.spread_hours
        return DailyTrips(*hours, self.trip_energy / self.capacity, self.target_soc, setting.dt)

    def _recorded_stays(self, path: Path, setting: Setting) -> RecordedStays:
        self._refuse(_OF_DAILY_TRIPS, "the sessions take the place of the daily trip; remove this")
        sessions = read_sessions(path, self, self.columns, setting)
        longest = max(float((sessions.departure - sessions.arrival).max()) / _HOUR, 48)
        self.outputs = {
            **self.outputs,
            "time_left": Port("h", 0, longest, description="until departure; 0 without a car", is_state=True),
        }
        return RecordedStays(sessions, self._kwh_per_soc)

    def _refuse(self, names: tuple[str, ...], message: str) -> None:
        defaults = EVCharger()
        for name in names:
            if anywhere(getattr(self, name) != getattr(defaults, name)):
                raise ParameterError(name, message)

    def reset(self, episode: Episode) -> Values:
        clock = Clock(episode, 0.0, 0.0)
        if self.sessions and "soc" in episode.init_state:
            raise CosimError("the sessions say how much a car needs; remove soc from init_state")
        self.soc = initial_soc(episode, 0.5) if (soc := self._stays.begin(clock)) is None else soc
        return self._outputs(0.0, 0.0)

    def step(self, inputs: Values, clock: Clock) -> Values:
        connected = self._stays.connected
        offered = clip(inputs["modulation"], 0.0, 1.0) * self.max_power * connected
        if self._has_minimum:
            offered = offered * (offered >= self.min_power * (1 - _ROUNDING))
        power = minimum(offered, (1 - self.soc) * self._watts_per_soc)
        soc = minimum(self.soc + power / self._watts_per_soc, 1.0)
        if self._can_discharge:
            asked = clip(-inputs["modulation"], 0.0, 1.0) * self.max_discharge * connected
            supplied = minimum(asked, maximum(soc - self.min_soc, 0.0) * self._supplied_per_soc)
            power, soc = power - supplied, maximum(soc - supplied / self._supplied_per_soc, minimum(soc, 0.0))
        self.soc, missing = self._stays.advance(clock, soc)
        return self._outputs(power, missing * self._watts_per_soc)

    def correct(self, output: str, value: FloatOrArray, clock: Clock) -> None:
        if output == "soc":
            self.soc = clip(value, 0.0, 1.0)
        elif output == "connected" and isinstance(self._stays, DailyTrips):
            self._stays.correct(value, clock)

    def _outputs(self, power: Any, shortfall: Any) -> Values:
        stays, hours = self._stays, self._hours_a_step
        needed = maximum(self._wanted_soc - self.soc, 0.0) * self._kwh_per_soc * stays.connected
        steps_left = maximum(ceil((stays.hours_left - _ROUNDING) / hours), 1.0)
        return {
            "P_elec": power,
            "P_shortfall": shortfall,
            # A session may take more than the capacity.
            "soc": maximum(self.soc, 0.0) if self.sessions else self.soc,
            "connected": stays.connected,
            "time_left": stays.hours_left,
            "E_needed": needed,
            "P_needed": minimum(needed / steps_left * (1000 / hours), self.max_power),
        }

    def constrain(self, inputs: Values, clock: Clock, programme: Programme) -> Values:
        coming = self._stays.coming(clock, self.soc, self.min_soc)
        connected = coming.connected
        before, after = programme.state(self.soc, coming.lowest, 1.0)
        asked = programme.clip(inputs["modulation"], -1.0 * self._can_discharge, 1.0)
        if self._has_minimum:
            asked = asked - self._below_minimum(programme.maximum(asked, 0.0), connected, programme)
        # The limits are shares of the full power, as the modulation is.
        most_in = (1 - before) * (self._watts_per_soc / self.max_power * connected)
        if self._can_discharge:
            spare = programme.maximum(before - self.min_soc, 0.0) * self._supplied_per_soc
            most_out = spare * (connected / where(self.max_discharge > 0, self.max_discharge, np.inf))
            charging, supplying = programme.split(programme.clip(asked, -most_out, most_in))
        else:
            charging, supplying = programme.clip(asked, 0.0, most_in), 0.0
        drawn, supplied = charging * self.max_power, supplying * self.max_discharge
        soc = before + drawn / self._watts_per_soc - supplied / self._supplied_per_soc
        missing = programme.maximum((coming.wanted - soc) * coming.leaves, 0.0)
        programme.equal(after, soc + missing - coming.used)
        shortfall = (missing + coming.missed) * self._watts_per_soc
        outputs = {"P_elec": drawn - supplied, "P_shortfall": shortfall, "soc": after}
        if self.sessions:
            outputs |= {"soc": programme.maximum(after, 0.0), "E_needed": (1 - after) * self._kwh_per_soc}
        return outputs

    def _below_minimum(self, asked: Any, connected: Any, programme: Programme) -> Any:
        """All of a modulation that is too low to charge, and nothing of any other."""
        least = self.min_power / self.max_power * connected
        used, lacking, ignored = (programme.variable(0.0, most) for most in (1.0, least, least))
        programme.equal(used + ignored, asked)
        programme.within(used + lacking, low=least)
        programme.within(ignored - lacking * (1 - 2 * _ROUNDING), high=0.0)
        programme.exclude(used, lacking)
        return ignored

    def redraw(self, clock: Clock) -> None:
        self._stays.hide_future(clock)

    def get_state(self) -> Any:
        """Without the table of sessions, which never changes."""
        stays = {key: value for key, value in vars(self._stays).items() if key != "sessions"}
        return super().get_state() | {"_stays": stays}

    def set_state(self, state: Any) -> None:
        vars(self._stays).update(state["_stays"])
        super().set_state(state | {"_stays": self._stays})
