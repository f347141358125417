"""The original CosimGym's building, heat pump and controller, under its names."""

from dataclasses import dataclass

from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Port, Setting, Values
from cosimgym_env.model_api.elementwise import anywhere, clip, where
from cosimgym_env.model_api.quantities import (
    ANY_POWER,
    OUTDOOR_TEMPERATURE,
    Efficiency,
    Finite,
    NonNegative,
    Positive,
    largest,
)

_INDOOR_TEMPERATURE = Port("degC", -60, 150, description="indoor air temperature")
_MODULATION = Port("1", 0, 1, description="share of P_rated")


@dataclass
class SimpleBuilding(Model):
    """The original CosimGym's building: one resistance and one capacitance, by Euler's method."""

    thermal_capacitance: Positive = 5e6  # J/K
    thermal_resistance: Positive = 0.005  # K/W
    T_initial: Finite = 20.0  # degC

    vectorised = True
    states = ()
    inputs = {
        "T_ext": OUTDOOR_TEMPERATURE,
        "Q_heat": Port("W", default=0.0, description="heat into the air"),
    }
    outputs = {"T_indoor": _INDOOR_TEMPERATURE}

    def reset(self, episode: Episode) -> Values:
        self.T_indoor = episode.init_state.get("T_indoor", self.T_initial)
        return {"T_indoor": self.T_indoor}

    def step(self, inputs: Values, clock: Clock) -> Values:
        gain = inputs["Q_heat"] - (self.T_indoor - inputs["T_ext"]) / self.thermal_resistance
        self.T_indoor = self.T_indoor + gain / self.thermal_capacitance * clock.dt
        return {"T_indoor": self.T_indoor}


@dataclass
class SimpleHeatPump(Model):
    """The original CosimGym's heat pump, which modulates its electrical power."""

    P_rated: Positive = 5000.0  # W
    eta_carnot: Efficiency = 0.45
    T_supply: Finite = 45.0  # degC
    COP_min: NonNegative = 1.0
    COP_max: Positive = 6.0

    vectorised = True
    states = ()
    inputs = {"T_ext": OUTDOOR_TEMPERATURE, "modulation": _MODULATION}

    def prepare(self, setting: Setting) -> None:
        if anywhere(self.COP_min > self.COP_max):
            raise ParameterError("COP_min", "it must not be above COP_max")
        self.outputs = {
            "Q_heat": Port("W", 0, ANY_POWER, description="heat delivered"),
            "P_elec": Port("W", 0, ANY_POWER, description="electrical power drawn"),
            "COP": Port("1", 0, largest(self.COP_max), description="heat for each unit of electricity"),
        }

    def reset(self, episode: Episode) -> Values:
        return {"Q_heat": 0.0, "P_elec": 0.0, "COP": self.COP_min}

    def step(self, inputs: Values, clock: Clock) -> Values:
        lift = self.T_supply - inputs["T_ext"]
        # With no lift, as with a negative one, the clip gives COP_min.
        carnot = (self.T_supply + 273.15) / where(lift == 0, -1.0, lift)
        cop = clip(self.eta_carnot * carnot, self.COP_min, self.COP_max)
        power = clip(inputs["modulation"], 0.0, 1.0) * self.P_rated
        return {"Q_heat": power * cop, "P_elec": power, "COP": cop}


@dataclass
class SimplePID(Model):
    """The original CosimGym's room controller, whose integral and output are each clipped to [0, 1]."""

    T_setpoint: Finite = 20.0  # degC
    Kp: Finite = 0.05  # 1/K
    Ki: Finite = 0.001  # 1/(K s)
    Kd: Finite = 0.0  # s/K

    vectorised = True
    states = ()
    inputs = {"T_indoor": _INDOOR_TEMPERATURE}
    outputs = {"modulation": _MODULATION}

    def reset(self, episode: Episode) -> Values:
        self.integral = self.error = 0.0
        return {"modulation": 0.0}

    def step(self, inputs: Values, clock: Clock) -> Values:
        before, self.error = self.error, self.T_setpoint - inputs["T_indoor"]
        self.integral = clip(self.integral + self.Ki * self.error * clock.dt, 0.0, 1.0)
        wanted = self.Kp * self.error + self.integral + self.Kd * (self.error - before) / clock.dt
        return {"modulation": clip(wanted, 0.0, 1.0)}
