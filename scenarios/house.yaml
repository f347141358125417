# A house with a heat pump in a North Carolina winter. Keep it comfortable, and buy the heat when it is cheap.
name: house
start_time: 2024-01-01T00:00:00
end_time: 2025-01-01T00:00:00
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
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
  building:
    model: building
    init_state: {T_indoor: {uniform: [20, 22]}}
    subscribes:
      - {key: T_ext, targets: [weather.0/T_ext]}
      - {key: ghi, targets: [weather.0/ghi]}
      - {key: Q_heat, targets: [heat_pump.0/Q_heat]}

agent:
  observations:
    - {topic: weather.0/T_ext, forecast: [1, 4, 8, 16, 24, 32, 48, 64]}    # steps ahead; exact
    - {topic: weather.0/ghi, forecast: [1, 8, 16, 24, 32, 48]}
    - building.0/T_indoor
    - building.0/T_mass
    - calendar.0/hour
    - calendar.0/hour_sin
    - calendar.0/hour_cos
    - {topic: tariff.0/price, forecast: [1, 4, 8]}
  actions: [heat_pump.0/modulation]
  reward:
    - {term: cost, name: energy, power: heat_pump.0/P_elec, price: tariff.0/price}
    - {term: band, name: comfort, value: building.0/T_indoor, low: 20, high: 23, weight: 0.5}
  terminate: [{topic: building.0/T_indoor, below: 5, above: 40, penalty: 100}]
  episode:
    length: 96
    reset: random
    align: 1d
    train:                          # the heating season
      - {start: 2024-01-01, end: 2024-04-15}
      - {start: 2024-10-15, end: 2025-01-01}
    test:                           # no drawn episode touches these days
      - {start: 2024-01-25, end: 2024-02-01}
      - {start: 2024-02-23, end: 2024-03-01}

evaluation:
  rule:
    controller: rules.py:Preheat
    tune:
      setpoint: [19.5, 21]
      boost: [21, 23.5]
      gain: [0, 1]
      outdoor_gain: [0, 0.04]
      mass_gain: [0, 0.4]
      night_hours: [0, 7]
      night_limit: [0, 25]
      night_charge: [0, 0.8]
      day_hours: [0, 6]
      day_limit: [0, 25]
      day_charge: [0, 0.4]
    generations: 50
  tuning_episodes: 64
  kpis:
    stored_heat: {topic: building.*/E_stored, measure: change}
