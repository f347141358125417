"""The MPC on surrogates against a tuned rule, in three EnergyPlus buildings with PV and a battery.

    python benchmarks/buildings.py FOLDER [--only SITE] [--validation | --times]

It writes each site's scenario into the folder, and scores both controllers on the 28 test days. To develop
the MPC, use the 14 days of `--validation`. Neither kind of day is used for the fit or for tuning the rule.
`--times` scores nothing. It times the fit, and the validation days with and without the MPC.
"""

import argparse
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from time import perf_counter

import psutil
import yaml

from cosimgym_env import evaluate
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.measurements import with_measurements
from cosimgym_env.rollout.optimal_control import predictive
from cosimgym_env.rollout.policies import Constant, controlled
from cosimgym_env.rollout.surrogates import excite, fit_surrogate

HERE = Path(__file__).resolve()
WEEKS, TEST_WEEKS, VALIDATION_WEEKS = 18, (2, 6, 11, 15), (4, 13)
#: In USD/kWh, the tariff of `office`. Its expensive hours are those of `PEAK`, from Monday to Friday.
PRICES = {"prices": {7: 0.12, 14: 0.40, 19: 0.12, 22: 0.08}, "weekend_prices": {0: 0.08}}
CHEAP_UNTIL, PEAK, EXPORT_PRICE, GAS_PRICE = 7, (14, 19), 0.04, 0.035
OFFICE_ZONES = ("Core_ZN", *(f"Perimeter_ZN_{number}" for number in range(1, 5)))


@dataclass(frozen=True)
class Site:
    building: str
    weather: str
    timezone: str
    first_monday: date
    #: The schedule that the agent sets, the zones that follow it, and those zones' occupancy.
    schedule: str
    zones: tuple[str, ...]
    occupancy: str
    #: The setpoints that use the most energy, that just keep comfort, and that use the least.
    setpoints: tuple[float, float, float]
    #: The hour at which people arrive on workdays, Saturdays and Sundays.
    opens: tuple[float, float, float]
    #: 1 for a small office: 15 kW of PV, a battery of 20 kWh and 10 kW, and 2 USD for a kelvin-hour.
    size: float = 1.0


SITES = {
    "tampa": Site(
        "RefBldgStand-aloneRetailNew2004_Chicago.idf",
        "USA_FL_Tampa.Intl.AP.722110_TMY3.epw",
        "America/New_York",
        date(2023, 5, 15),
        "CLGSETP_SCH",
        ("Back_Space", "Core_Retail", "Front_Retail", "Point_Of_Sale"),
        "BLDG_OCC_SCH",
        (22, 24, 30),
        (7, 7, 9),
        size=4,
    ),
    "denver": Site(
        "ASHRAE901_OfficeSmall_STD2019_Denver.idf",
        "USA_CO_Denver-Aurora-Buckley.AFB.724695_TMY3.epw",
        "America/Denver",
        date(2022, 10, 31),
        "HTGSETP_SCH_NO_OPTIMUM",
        tuple(each for each in OFFICE_ZONES if each != "Perimeter_ZN_2"),  # that has its own schedule
        "BLDG_OCC_SCH",
        (23, 21, 15.6),
        (6, 99, 99),
    ),
    "las_vegas": Site(
        "RefBldgSmallOfficeNew2004_Chicago.idf",
        "USA_NV_Las.Vegas-McCarran.Intl.AP.723860_TMY3.epw",
        "America/Los_Angeles",
        date(2023, 2, 20),
        "CLGSETP_SCH",
        OFFICE_ZONES,
        "BLDG_OCC_SCH",
        (22, 24, 28),
        (6, 6, 99),
    ),
}


def discomfort(step, limit, sign):
    """Minus the kelvin-hours beyond the limit, as a mean over the zones, times the share of people there."""
    excess = [max(sign * (value - limit), 0.0) for topic, value in step.values.items() if "/T_" in topic]
    return -step.values["building.0/occupancy"] * sum(excess) / len(excess) * step.dt / 3600


@dataclass
class Rule:
    """Fills the building and the battery before the expensive hours, and stores what the PV has left over."""

    site: str
    start_hours: float = 0.5  # before people arrive
    shift: float = 1.0  # K, toward more cooling or heating
    shift_hours: float = 1.0  # before the expensive hours
    late_offset: float = 1.0  # K, toward less
    late_hours: float = 1.0  # at the end of the expensive hours
    night_soc: float = 0.5  # bought in the cheap hours
    peak_soc: float = 0.8  # bought just before the expensive hours
    peak_bias: float = 0.0  # the share of its power that the battery gives beyond the last net load

    def act(self, observation, now):
        site, hour, is_workday = SITES[self.site], now.hour + now.minute / 60, now.weekday() < 5
        _, comfort, idle = site.setpoints
        sign, opens = 1 if idle > comfort else -1, site.opens[max(now.weekday() - 4, 0)]
        setpoint = idle
        if opens - self.start_hours <= hour <= opens or observation["building.0/occupancy"] >= 0.1:
            setpoint = comfort
            if is_workday and PEAK[0] - self.shift_hours <= hour < PEAK[0]:
                setpoint -= sign * self.shift
            if is_workday and PEAK[1] - self.late_hours <= hour < PEAK[1]:
                setpoint += sign * self.late_offset

        power = -observation["building.0/P_elec"] - observation["pv.0/P_elec"]
        if is_workday and hour < PEAK[0]:
            wanted = self.night_soc if hour < CHEAP_UNTIL else self.peak_soc * (hour >= PEAK[0] - 2)
            power = max(power, 0.0, 40_000 * site.size * (wanted - observation["battery.0/soc"]))
        elif is_workday and hour < PEAK[1]:
            power -= 10_000 * site.size * self.peak_bias
        return {"building.0/setpoint": setpoint, "battery.0/P_set": power}


def scenario(name, validation=False):
    site, weeks = SITES[name], [SITES[name].first_monday + timedelta(weeks=n) for n in range(WEEKS + 1)]
    (strongest, comfort, idle), held_out = site.setpoints, sorted([*TEST_WEEKS, *VALIDATION_WEEKS])
    zones = {f"T_{each.lower()}": {"name": "Zone Mean Air Temperature", "key": each} for each in site.zones}
    inside = [f"building.0/{each}" for each in ("occupancy", *zones)]
    setpoint = {"component": "Schedule:Compact", "control": "Schedule Value", "key": site.schedule}
    setpoint |= {"units": "degC", "low": min(strongest, idle), "high": max(strongest, idle)}
    building = {
        "path": f"pyenergyplus:{site.building}",
        "weather": f"pyenergyplus:{site.weather}",
        "variables": zones
        | {
            "T_ext": "Site Outdoor Air Drybulb Temperature",
            "occupancy": {"name": "Schedule Value", "key": site.occupancy},
        },
        "meters": {"P_elec": "Electricity:Facility", "P_gas": "Heating:NaturalGas"},
        "actuators": {"setpoint": setpoint},
    }
    sun = {"path": str(files("pyenergyplus") / "data/weather" / site.weather), "peak_power": 15e3 * site.size}
    loads = [f"{each}.0/P_elec" for each in ("building", "pv", "battery")]
    return {
        "name": name,
        "start_time": f"{weeks[0]}T00:00:00",
        "end_time": f"{weeks[-1]}T00:00:00",
        "timezone": site.timezone,
        "real_period": "30min",
        "step_timeout": "10min",
        "federate_configs": {
            "calendar": {"model": "calendar"},
            "tariff": {"model": "tariff", "parameters": PRICES | {"currency": "USD"}},
            "export": {"model": "tariff", "parameters": {"prices": {0: EXPORT_PRICE}, "currency": "USD"}},
            "gas": {"model": "tariff", "parameters": {"prices": {0: GAS_PRICE}, "currency": "USD"}},
            "building": {"model": "energyplus", "parameters": building},
            "pv": {"model": "pv", "parameters": sun},
            "battery": {
                "model": "battery",
                "parameters": {"capacity": 20 * site.size, "max_power": 10e3 * site.size},
                "init_state": {"soc": 0},
            },
            "meter": {
                "model": "meter",
                "subscribes": [{"key": "P_elec", "targets": loads, "multi_input_handling": "sum"}],
            },
        },
        "agent": {
            "observations": [
                *inside,
                *("building.0/T_ext", "building.0/P_elec", "pv.0/P_elec", "battery.0/soc"),
                *(f"calendar.0/{each}" for each in ("hour", "hour_sin", "hour_cos", "weekday")),
                {"topic": "tariff.0/price", "forecast": [2, 4]},
            ],
            "actions": ["building.0/setpoint", "battery.0/P_set"],
            "reward": [
                {"term": "cost", "name": "import", "power": "meter.0/P_import", "price": "tariff.0/price"},
                {"term": "cost", "name": "export", "power": "meter.0/P_export", "price": "export.0/price"},
                {"term": "cost", "name": "gas", "power": "building.0/P_gas", "price": "gas.0/price"},
                {
                    "term": f"{HERE}:discomfort",
                    "name": "comfort",
                    "weight": 2 * site.size,
                    "uses": inside,
                    "parameters": {"limit": comfort, "sign": 1 if idle > comfort else -1},
                },
            ],
            "episode": {
                "length": 48,
                "reset": "random",
                "align": "1d",
                "train": [
                    {"start": str(weeks[before + 1]), "end": str(weeks[after])}
                    for before, after in zip([-1, *held_out], [*held_out, WEEKS], strict=True)
                ],
                "test": [
                    {"start": str(weeks[n]), "end": str(weeks[n + 1])}
                    for n in (VALIDATION_WEEKS if validation else TEST_WEEKS)
                ],
            },
        },
        "evaluation": {
            "baselines": ["rule", "mpc"],
            "rule": {
                "controller": f"{HERE}:Rule",
                "parameters": {"site": name},
                "tune": {
                    "start_hours": [0, 4],
                    "shift": [0, 2],
                    "shift_hours": [0, 6],
                    "late_offset": [0, 4],
                    "late_hours": [0, 5],
                    "night_soc": [0, 1],
                    "peak_soc": [0, 1],
                    "peak_bias": [-0.2, 0.2],
                },
                "generations": 25,
            },
        },
    }


def cpu_seconds():
    """Of this process and of its simulators, as long as these run."""
    seconds = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:2])
    return seconds


def times(name):
    """The days run side by side, as in an evaluation. Their resets do not count."""
    compiled, began = build(scenario(name, validation=True)), perf_counter()
    fit, _ = fit_surrogate(compiled, "building", excite(compiled, ["building"])["building"])
    text, episodes = f"{name}: the fit takes {perf_counter() - began:.0f} s", listed(compiled.plan, "test")
    held = {"building.0/setpoint": SITES[name].setpoints[1], "battery.0/P_set": 0.0}
    policies = {"no control": controlled(Constant, held), "the MPC": predictive(None, {"building": fit})}
    with closing(Rollouts(with_measurements(compiled, ["building"]))) as rollouts:
        for label, policy in policies.items():
            starts = []

            def timed(engine, numbers, policy=policy, starts=starts):
                starts.append(cpu_seconds())
                return policy(engine, numbers)

            rollouts.returns(episodes, timed)
            text += f", a day under {label} {(cpu_seconds() - starts[0]) / len(episodes):.3f} CPU s"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=SITES)
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--validation", action="store_true")
    kinds.add_argument("--times", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else SITES:
        path = arguments.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(scenario(name, arguments.validation), sort_keys=False))
        print(times(name) if arguments.times else evaluate(path), flush=True)


if __name__ == "__main__":
    main()
