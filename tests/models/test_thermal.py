import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.thermal import Building, HeatPump, HotWaterTank
from model_driver import simulate

WATER = 4.18e6


@pytest.mark.parametrize("dt", [1.0, 900.0, 5 * 86400.0])
@pytest.mark.parametrize("to_air", [0.0, 0.4])
def test_building_agrees_with_scipy_at_any_period(dt, to_air):
    rng = np.random.default_rng(0)
    inputs = {
        "T_ext": rng.uniform(-10, 10, 6),
        "Q_heat": rng.uniform(0, 9000, 6),
        "Q_internal": rng.uniform(0, 500, 6),
        "ghi": rng.uniform(0, 800, 6),
    }
    building = Building(solar_to_air=to_air)
    result = simulate(building, 6, inputs, dt=dt, init_state={"T_indoor": 22.0, "T_mass": 17.0})

    def slopes(time, state, outdoors, heat, internal, ghi):
        air, mass = state
        exchange = 3000 * (mass - air) + to_air * 3 * ghi
        return (200 * (outdoors - air) + exchange + heat + internal) / 4e6, (3 * ghi - exchange) / 35e6

    state = [22.0, 17.0]
    for step, values in enumerate(zip(*inputs.values(), strict=True), start=1):
        state = solve_ivp(slopes, (0, dt), state, "LSODA", args=values, rtol=1e-11, atol=1e-11).y[:, -1]
        assert_allclose([result["T_indoor"][step], result["T_mass"][step]], state, atol=1e-7)


def test_building_steps_an_array_of_very_different_houses():
    rng = np.random.default_rng(1)
    decades = {
        "heat_loss": (1, 5),
        "mass_coupling": (-3, 6),
        "air_capacity": (3, 9),
        "mass_capacity": (3, 11),
    }
    parameters = {name: 10 ** rng.uniform(*span, 100_000) for name, span in decades.items()}
    together = simulate(Building(**parameters), 3, {"T_ext": 0.0})["T_indoor"]

    assert together.min() > -1e-9 and together.max() < 20 + 1e-9
    for house in range(0, 100_000, 5000):
        alone = Building(**{name: values[house].item() for name, values in parameters.items()})
        assert_allclose(together[:, house], simulate(alone, 3, {"T_ext": 0.0})["T_indoor"], atol=1e-10)


def test_mass_starts_at_the_indoor_temperature():
    assert simulate(Building(), 0, init_state={"T_indoor": 17.0})["T_mass"] == [17.0]


def test_default_heat_pump_holds_the_default_house_in_a_frost():
    heat = simulate(HeatPump(), 1, {"T_ext": -12.0, "modulation": 0.66})["Q_heat"][1]
    assert_allclose(
        simulate(Building(), 4000, {"T_ext": -12.0, "Q_heat": heat})["T_indoor"][-1], 21, atol=1e-3
    )


def test_a_preheated_default_house_coasts_through_the_evening_peak():
    indoors = simulate(Building(), 16, {"T_ext": 3.0}, init_state={"T_indoor": 23.0})["T_indoor"]
    assert 20 < indoors[-1] < 21


def test_heat_pump_has_a_fraction_of_the_carnot_cop_within_limits():
    outdoors = np.array([-5.0, 10.0, 50.0, 55.0, -200.0])
    pump = HeatPump(max_heat=6000.0, T_supply=50.0, carnot_fraction=0.5)
    result = simulate(pump, 5, {"T_ext": outdoors, "modulation": np.array([0.5, 1, 7, -1, 0.25])})

    assert_allclose(result["COP"][1:], [0.5 * 323.15 / 55, 0.5 * 323.15 / 40, 8, 8, 1])
    assert_allclose(result["Q_heat"][1:], [3000, 6000, 6000, 0, 1500])
    assert_allclose(result["P_elec"] * result["COP"], result["Q_heat"])


def test_heat_pump_cools_below_zero_modulation():
    inputs = {"T_ext": np.array([35.0, 35.0, 0.0, 0.0]), "modulation": np.array([-0.5, -3, -1, 0.5])}
    pump = HeatPump(max_cooling=6000.0)
    result = simulate(pump, 4, inputs)

    assert_allclose(result["Q_heat"][1:], [-3000, -6000, -6000, 5000])
    assert_allclose(result["COP"][1:], [0.45 * 278.15 / 30] * 2 + [8, 0.45 * 313.15 / 40])
    assert_allclose(result["P_elec"] * result["COP"], np.abs(result["Q_heat"]))
    assert (pump.inputs["modulation"].low, HeatPump().inputs["modulation"].low) == (-1, 0)


def test_tank_agrees_with_scipy():
    result = simulate(HotWaterTank(), 1, {"Q_heat": 2000.0, "flow": 1e-4, "T_ambient": 15.0})

    def slopes(time, state):
        draw, loss = WATER * 1e-4 * (state[0] - 10), 2 * (state[0] - 15)
        return (2000 - draw - loss) / (WATER * 0.2), draw / 900, loss / 900

    expected = solve_ivp(slopes, (0, 900), [55, 0, 0], rtol=1e-11, atol=1e-11).y[:, -1]
    assert_allclose([result[name][1] for name in ("T_water", "Q_draw", "Q_loss")], expected, rtol=1e-8)


def test_tank_balances_energy_and_stops_at_its_limit():
    rng = np.random.default_rng(2)
    offered = rng.uniform(-500, 3000, (500, 8))
    flow = rng.uniform(0, 2e-4, (500, 8)) * (rng.random((500, 8)) < 0.05)
    result = simulate(HotWaterTank(), 500, {"Q_heat": offered, "flow": flow})

    net = (result["Q_in"] - result["Q_draw"] - result["Q_loss"])[1:]
    assert_allclose(np.diff(result["T_water"], axis=0) * WATER * 0.2 / 900, net, atol=1e-6)
    assert result["T_water"].max() == pytest.approx(80) and result["T_water"].min() > 10
    below_limit = result["T_water"][1:] < 80 - 1e-9
    assert_allclose(result["Q_in"][1:][below_limit], offered.clip(0)[below_limit])


def test_tank_refuses_a_limit_below_the_cold_water():
    with pytest.raises(ParameterError, match="T_max: it must be above T_cold"):
        simulate(HotWaterTank(T_max=8.0), 0)
