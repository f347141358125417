# A home through the whole year, with an electricity price that changes every hour. The agent runs the heat pump,
# the water heater, the battery and the car's charger. There is no `training` block: its settings are derived.
name: home
start_time: 2024-01-01T09:00:00     # episodes start at 09:00, when the car is away
end_time: 2025-01-01T00:00:00
real_period: 15min

federate_configs:
  weather:
    model: timeseries
    parameters:
      path: data/weather.csv        # Greensboro, North Carolina; data/README.md has the credits
      columns:
        T_ext: {units: degC, low: -40, high: 50}
        ghi: {units: W/m^2, low: 0, high: 1500}
  market:
    model: timeseries
    parameters:
      path: data/prices.csv         # synthetic: it follows demand, sun and wind
      columns:
        price: {units: EUR/kWh, low: 0, high: 2, known_ahead: true, published_at: "13:00"}
  pv:
    model: pv
    parameters:
      path: data/weather.csv
      latitude: 36.1
      longitude: -79.95
      timezone: "-05:00"
      peak_power: 5000              # W
      forecast_noise: 0.15
  household:
    model: timeseries
    parameters:
      path: data/household.csv
      columns:
        P_elec: {units: W, low: 0, high: 1000}
  calendar: {model: calendar}
  residents:
    model: occupancy                # they want 20 to 24 degC, and accept 16 to 28 while they are at work
    parameters: {people: 3}
  taps: {model: hot_water_draws}
  heat_pump:
    model: heat_pump
    parameters: {max_heat: 9000, max_cooling: 6000}
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
  building:
    model: building
    init_state: {T_indoor: {uniform: [21, 23]}}
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
      - {key: ghi, targets: [weather.0/ghi]}
      - {key: Q_heat, targets: [heat_pump.0/Q_heat]}
      - {key: Q_internal, targets: [residents.0/Q_internal, household.0/P_elec], multi_input_handling: sum}
  tank:
    model: hot_water_tank           # with an immersion heater of 3 kW
    init_state: {T_water: {uniform: [46, 52]}}
    subscribes:
      - {key: flow, targets: [taps.0/flow]}
  battery:
    model: battery
    parameters: {capacity: 10, max_power: 4000}
    init_state: {soc: {uniform: [0, 0.2]}}
  car:
    model: ev_charger               # it can also feed the home and the grid
    parameters: {max_power: 7400, max_discharge: 3700}
    init_state: {soc: 0.6}
  meter:
    model: meter
    subscribes:
      - key: P_elec
        targets: [household.0/P_elec, pv.0/P_elec, heat_pump.0/P_elec, tank.0/Q_in, battery.0/P_elec, car.0/P_elec]
        multi_input_handling: sum

agent:
  observations:
    - {topic: market.0/price, forecast: [4, 8, 12, 16, 24, 32, 40, 48, 64, 80]}    # steps ahead
    - {topic: weather.0/T_ext, forecast: [16, 40, 72]}
    - {topic: pv.0/P_elec, units: kW, forecast: [1, 8, 16, 32, 56]}
    - {topic: household.0/P_elec, units: kW}
    - {topic: residents.0/occupied, forecast: [4, 12]}
    - building.0/T_indoor
    - building.0/T_mass
    - tank.0/T_water
    - battery.0/soc
    - car.0/soc
    - car.0/connected
    - car.0/time_left
    - calendar.0/hour_sin
    - calendar.0/hour_cos
  actions:
    - heat_pump.0/modulation        # below 0 it cools
    - tank.0/Q_heat
    - battery.0/P_set
    - car.0/modulation              # below 0 it discharges
  reward:
    - {term: cost, name: import, power: meter.0/P_import, price: market.0/price}
    - {term: cost, name: export, power: meter.0/P_export, price: market.0/price, scale: 0.4}
    - {term: cost, name: public_charging, power: car.0/P_shortfall, price: 0.8}
    - {term: band, name: comfort, value: building.0/T_indoor, low: residents.0/T_low, high: residents.0/T_high, weight: 0.5}
    - {term: band, name: hot_water, value: tank.0/T_water, low: 45, weight: 0.1}
  episode:
    length: 192                     # two days
    reset: random
    align: 1d
    test:                           # two weeks of each season, which no drawn episode touches
      - {start: 2024-02-01, end: 2024-02-15}
      - {start: 2024-05-01, end: 2024-05-15}
      - {start: 2024-08-01, end: 2024-08-15}
      - {start: 2024-11-01, end: 2024-11-15}

evaluation:
  baselines: [random, constant, rule, mpc, optimum]
  rule:
    controller: rules.py:HomeManager
    tune:
      margin: [0, 1.5]
      boost: [0, 3]
      gain: [0.1, 1]
      outdoor_gain: [0, 0.04]
      cheap_rank: [0, 0.6]
      water: [45, 58]
      water_boost: [45, 75]
      car_rank: [0, 0.6]
      car_supplies_above: [0.6, 1.1]
      buy_below: [0.3, 1]
      bought_soc: [0, 1]
      supply_above: [0.5, 1.3]
    generations: 20
  tuning_episodes: 48
  kpis:
    stored_heat: {topic: building.*/E_stored, measure: change}
    stored_energy: {topic: battery.*/E_stored, measure: change}
