name: house
start_time: '2024-01-01T00:00:00'
end_time: '2024-03-01T00:00:00'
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
      - key: T_ext
        targets: [weather.0/T_ext]
  building:
    model: building
    init_state:
      T_indoor:
        uniform: [20, 22]
    subscribes:
      - key: T_ext
        targets: [weather.0/T_ext]
      - key: ghi
        targets: [weather.0/ghi]
      - key: Q_heat
        targets: [heat_pump.0/Q_heat]
agent:
  observations:
    - weather.0/T_ext
    - weather.0/ghi
    - {topic: building.0/T_indoor, history: 2}
    - building.0/T_mass
    - calendar.0/hour_sin
    - calendar.0/hour_cos
    - {topic: tariff.0/price, forecast: 8}
  actions: [heat_pump.0/modulation]
  reward:
    - {term: cost, name: energy, power: heat_pump.0/P_elec, price: tariff.0/price}
    - {term: band, name: comfort, value: building.0/T_indoor, low: 20, high: 23, weight: 0.5}
  terminate:
    - {topic: building.0/T_indoor, below: 5, above: 40, penalty: 100}
  episode:
    length: 96
    reset: random
    align: 1d
    test:
      - {start: '2024-01-25', end: '2024-02-01'}
      - {start: '2024-02-23', end: '2024-03-01'}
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
    generations: 20
  tuning_episodes: 48
  optimum: optima.py:linear
  kpis:
    stored_heat: {topic: building.*/E_stored, measure: change}
training:
  n_envs: 8
  steps: 512
  evaluations: 2
  hyperparameters:
    n_steps: 16
    batch_size: 64
    policy_kwargs:
      net_arch: [8]
folder: bundled
