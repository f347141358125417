# A household with solar panels. The agent runs the battery to lower the bill: it can store
# the midday surplus, which earns little, or cheap night power for the evening's peak price.
name: solar_battery
start_time: 2024-01-01T00:00:00
end_time: 2025-01-01T00:00:00
real_period: 15min

federate_configs:
  pv:
    model: pv
    parameters:
      path: data/weather.csv        # Greensboro, North Carolina; data/README.md has the credits
      latitude: 36.1
      longitude: -79.95
      timezone: "-05:00"
      peak_power: 4000              # W
      forecast_noise: 0.15          # the agent's forecast is off by about 15 %
  household:
    model: timeseries
    parameters:
      path: data/household.csv      # the BDEW profile H25, at 4,000 kWh a year
      columns:
        P_elec: {units: W, low: 0, high: 1000}
  calendar: {model: calendar}
  tariff: {model: tariff}           # 0.15 EUR/kWh at night, 0.25 by day, 0.50 from 17:00 to 21:00
  feed_in:
    model: tariff
    parameters: {prices: {0: 0.08}}
  battery:
    model: battery
    parameters: {capacity: 7, max_power: 2000}    # kWh, W
    init_state: {soc: 0}            # no free energy to sell at the start
  meter:
    model: meter
    subscribes:
      - key: P_elec
        targets: [household.0/P_elec, pv.0/P_elec, battery.0/P_elec]
        multi_input_handling: sum
      - {key: import_price, targets: [tariff.0/price]}
      - {key: export_price, targets: [feed_in.0/price]}

agent:
  observations:
    - battery.0/soc
    - {topic: household.0/P_elec, units: kW, forecast: 1}
    - {topic: pv.0/P_elec, units: kW, forecast: [1, 2, 4, 8, 16, 24, 32, 40, 48, 56]}    # steps ahead
    - {topic: tariff.0/price, forecast: [1, 4, 8]}
    - calendar.0/hour_sin
    - calendar.0/hour_cos
    - calendar.0/hour
  actions: [battery.0/P_set]        # 1 charges at full power, 0 rests, -1 discharges
  reward:
    - {term: cost, name: import, power: meter.0/P_import, price: tariff.0/price}
    - {term: cost, name: export, power: meter.0/P_export, price: feed_in.0/price}
  episode:
    length: 192                     # two days, from midnight
    reset: random
    align: 1d
    test:                           # two weeks of each season, which no drawn episode touches
      - {start: 2024-02-01, end: 2024-02-15}
      - {start: 2024-05-01, end: 2024-05-15}
      - {start: 2024-08-01, end: 2024-08-15}
      - {start: 2024-11-01, end: 2024-11-15}

evaluation:
  rule:
    controller: rules.py:SelfConsumption
    tune:
      night_soc: [0, 1]
      night_hours: [0, 7]
      reserve: [0, 1]
      top_up_soc: [0, 1]
      top_up_hours: [0, 4]
      trust: [0, 1]
      bias: [-0.2, 0.2]
      dear_bias: [-0.2, 0.2]
      sell_above: [0, 1]
    generations: 40
  tuning_episodes: 48
  kpis:
    stored_energy: {topic: battery.*/E_stored, measure: change}
