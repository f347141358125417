# Houses that differ, behind one connection that is charged for its peak power.
# For another size, override n_instances of both heat_pump and building.
name: district
start_time: 2024-01-01T00:00:00
end_time: 2024-03-01T00:00:00
real_period: 15min

federate_configs:
  weather:
    model: timeseries
    parameters:
      path: data/weather.csv
      columns:
        T_ext: {units: degC, low: -40, high: 50}
        ghi: {units: W/m^2, low: 0, high: 1500}
  calendar: {model: calendar}
  tariff: {model: tariff}
  heat_pump:
    model: heat_pump
    n_instances: 20
    parameters:
      carnot_fraction: {uniform: [0.38, 0.5], draw: once}
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
  building:
    model: building
    n_instances: 20
    parameters:
      heat_loss: {uniform: [120, 260], draw: once}
      mass_capacity: {uniform: [20e6, 50e6], draw: once}
    init_state: {T_indoor: {uniform: [20, 22]}}
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
      - {key: ghi, targets: [weather.0/ghi]}
      - {key: Q_heat, targets: [heat_pump/Q_heat]}  # each building's own heat pump

agent:
  observations:
    - weather.0/T_ext
    - calendar.0/hour_sin
    - calendar.0/hour_cos
    - {topic: tariff.0/price, forecast: 8}
    - building.*/T_indoor
  actions: [heat_pump.*/modulation]
  reward:
    - {term: cost, name: energy, power: heat_pump.*/P_elec, price: tariff.0/price}
    - {term: band, name: comfort, value: building.*/T_indoor, low: 20, high: 23, weight: 0.5}
    - {term: peak, power: heat_pump.*/P_elec, weight: 1}  # EUR for each kW of the day's highest total
  episode:
    length: 96
    reset: random
    align: 1d
    test:
      - {start: 2024-01-25, end: 2024-02-01}
      - {start: 2024-02-23, end: 2024-03-01}

# The same district for cosimgym_env.multiagent: an agent for each house, with the episodes above.
agents:
  house:
    for_each: building
    observations:
      - weather.0/T_ext
      - calendar.0/hour_sin
      - calendar.0/hour_cos
      - {topic: tariff.0/price, forecast: 8}
      - building/T_indoor  # no instance: the agent's own
    actions: [heat_pump/modulation]
    reward:
      - {term: cost, name: energy, power: heat_pump/P_elec, price: tariff.0/price}
      - {term: band, name: comfort, value: building/T_indoor, low: 20, high: 23, weight: 0.5}
shared_reward:
  - {term: peak, power: heat_pump.*/P_elec, weight: 1}

evaluation:
  rule:
    controller: rules.py:Staggered
    tune:
      setpoint: [19.5, 21.5]
      gain: [0, 1]
      outdoor_gain: [0, 0.04]
      boost: [21, 24]
      heating_limit: [0, 25]
      night_level: [0, 0.06]
      day_level: [0, 0.06]
      day_hours: [0, 10]
      cap: [0.2, 1]
    generations: 20
  tuning_episodes: 48
  kpis:
    stored_heat: {topic: building.*/E_stored, measure: change}
