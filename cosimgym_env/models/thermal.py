"""Heat in a house: what makes it, what holds it and what loses it."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cosimgym_env.model import Clock, Episode, Model, Port, Setting, Values
from cosimgym_env.models.elementwise import clip, maximum, plain
from cosimgym_env.models.quantities import (
    ANY_POWER,
    OUTDOOR_TEMPERATURE,
    Efficiency,
    NonNegative,
    Positive,
    largest,
)

_ZERO_CELSIUS = 273.15
_MAX_COP = 8.0
_RATING_TEMPERATURE = 7.0  # outdoors, where data sheets state the COP

WaterTemperature = Annotated[float, Field(gt=0, lt=100)]


@dataclass
class Building(Model):
    """A heated zone of two temperatures: the air, and the mass of walls and floors."""

    heat_loss: Positive = 200.0  # W/K, from the air to outdoors
    mass_coupling: Positive = 3000.0  # W/K, between the air and the mass
    air_capacity: Positive = 4e6  # J/K, with the furniture
    mass_capacity: Positive = 35e6  # J/K
    solar_aperture: NonNegative = 3.0  # m^2

    vectorised = True
    states = ()
    outputs = {
        "T_indoor": Port("degC", -60, 150, description="air temperature"),
        "T_mass": Port("degC", -60, 150, description="temperature of walls and floors"),
    }

    def prepare(self, setting: Setting) -> None:
        loss = largest(self.heat_loss)
        self.inputs = {
            "T_ext": OUTDOOR_TEMPERATURE,
            "Q_heat": Port("W", 0, 50 * loss, default=0.0, description="heat into the air"),
            "Q_internal": Port("W", 0, 10 * loss, default=0.0, description="heat of people and appliances"),
            "ghi": Port("W/m^2", 0, 1500, default=0.0, description="global horizontal irradiance"),
        }
        self._transition = self._matrix_exponential(setting.dt)

    def _matrix_exponential(self, dt: float) -> list[Any]:
        """exp(A dt), row by row, from the two eigenvalues of A, which are real and distinct."""
        air_to_outdoors = self.heat_loss / self.air_capacity
        air_to_mass = self.mass_coupling / self.air_capacity
        mass_to_air = self.mass_coupling / self.mass_capacity
        air = air_to_outdoors + air_to_mass
        gap = np.sqrt((air - mass_to_air) ** 2 + 4 * air_to_mass * mass_to_air)
        slow = 2 * air_to_outdoors * mass_to_air / (air + mass_to_air + gap)
        decay = np.exp(-slow * dt)
        mixing = -decay * np.expm1(-gap * dt) / gap
        return [
            plain(decay + mixing * (slow - air)),
            plain(mixing * air_to_mass),
            plain(mixing * mass_to_air),
            plain(decay + mixing * (slow - mass_to_air)),
        ]

    def reset(self, episode: Episode) -> Values:
        self.T_indoor = episode.init_state.get("T_indoor", 20.0)
        self.T_mass = episode.init_state.get("T_mass", self.T_indoor)
        return {"T_indoor": self.T_indoor, "T_mass": self.T_mass}

    def step(self, inputs: Values, clock: Clock) -> Values:
        sun = inputs["ghi"] * self.solar_aperture
        steady_air = inputs["T_ext"] + (sun + inputs["Q_internal"] + inputs["Q_heat"]) / self.heat_loss
        steady_mass = steady_air + sun / self.mass_coupling
        air, mass = self.T_indoor - steady_air, self.T_mass - steady_mass
        air_air, air_mass, mass_air, mass_mass = self._transition
        self.T_indoor = steady_air + air_air * air + air_mass * mass
        self.T_mass = steady_mass + mass_air * air + mass_mass * mass
        return {"T_indoor": self.T_indoor, "T_mass": self.T_mass}


@dataclass
class HeatPump(Model):
    """A modulating air-source heat pump whose COP is a fraction of Carnot's."""

    max_heat: NonNegative = 10_000.0  # W
    T_supply: WaterTemperature = 40.0  # degC
    carnot_fraction: Efficiency = 0.45

    vectorised = True
    states = ()
    inputs = {
        "T_ext": OUTDOOR_TEMPERATURE,
        "modulation": Port("1", 0, 1, description="share of max_heat"),
    }
    outputs = {
        "Q_heat": Port("W", 0, ANY_POWER, description="heat delivered"),
        "P_elec": Port("W", 0, ANY_POWER, description="electrical power drawn"),
        "COP": Port("1", 1, _MAX_COP, description="heat for each unit of electricity"),
    }

    def prepare(self, setting: Setting) -> None:
        self._cop_times_lift = self.carnot_fraction * (self.T_supply + _ZERO_CELSIUS)

    def _cop(self, T_ext: Any) -> Any:
        lift = maximum(self.T_supply - T_ext, 1e-9)
        return clip(self._cop_times_lift / lift, 1.0, _MAX_COP)

    def reset(self, episode: Episode) -> Values:
        return {"Q_heat": 0.0, "P_elec": 0.0, "COP": self._cop(_RATING_TEMPERATURE)}

    def step(self, inputs: Values, clock: Clock) -> Values:
        heat = clip(inputs["modulation"], 0.0, 1.0) * self.max_heat
        cop = self._cop(inputs["T_ext"])
        return {"Q_heat": heat, "P_elec": heat / cop, "COP": cop}
