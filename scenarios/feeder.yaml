# Thirteen solar homes on one rural low-voltage line. At noon their export lifts the voltage too far,
# and all batteries charging at once pull it too low. The agent runs the batteries, for the lowest
# bills that keep the voltage within 3 %. It needs the extras solar and grid.
name: feeder
start_time: 2024-04-01T00:00:00
end_time: 2024-10-01T00:00:00
real_period: 30min

federate_configs:
  pv:
    model: pv
    n_instances: 13
    parameters:
      path: data/weather.csv        # Greensboro, North Carolina; data/README.md has the credits
      latitude: 36.1
      longitude: -79.95
      timezone: "-05:00"
      peak_power: 10000             # W
      forecast_noise: 0.15
  household:                        # every home follows the same standard profile
    model: timeseries
    parameters:
      path: data/household.csv
      columns:
        P_elec: {units: W, low: 0, high: 1000}
  calendar: {model: calendar}
  tariff: {model: tariff}
  battery:
    model: battery
    n_instances: 13
    parameters: {capacity: 10, max_power: 5000}    # kWh, W
    init_state: {soc: 0}
  meter:                            # one a home: a topic without an index pairs instance with instance
    model: meter
    n_instances: 13
    subscribes:
      - key: P_elec
        targets: [household.0/P_elec, pv/P_elec, battery/P_elec]
        multi_input_handling: sum
  grid:
    model: pandapower
    parameters:
      network: create_kerber_landnetz_freileitung_1    # 160 kVA, and 273 m of overhead line
      groups: {homes: {load: "*"}}                     # home 0 is nearest the transformer
    subscribes:
      - {key: homes.P, targets: [meter.*/P_net], multi_input_handling: vectorize}

agent:
  observations:
    - battery.*/soc
    - grid.0/voltage_min
    - grid.0/voltage_max
    - household.0/P_elec
    - {topic: pv.0/P_elec, forecast: 6}
    - {topic: tariff.0/price, forecast: 6}
    - calendar.0/hour_sin
    - calendar.0/hour_cos
  actions: [battery.*/P_set]
  reward:                           # in EUR; an hour at 0.01 pu outside the band costs 10
    - {term: cost, name: import, power: meter.*/P_import, price: tariff.0/price}
    - {term: cost, name: export, power: meter.*/P_export, price: 0.08}
    - {term: band, name: overvoltage, value: grid.0/voltage_max, high: 1.03, weight: 1000}
    - {term: band, name: undervoltage, value: grid.0/voltage_min, low: 0.97, weight: 1000}
  terminate: [{topic: grid.0/converged, below: 1, penalty: 1000}]
  episode:
    length: 48                      # one day, from midnight
    reset: random
    align: 1d
    test: [{start: 2024-06-10, end: 2024-06-17}]

training:                           # docs/training.md explains these, and docs/measurements.md has the results
  steps: 3000000
  n_envs: 256
  group_size: 8
  bootstrap: false
  hyperparameters:
    n_steps: 48
    batch_size: 1024
    n_epochs: 4
    gamma: 1
    gae_lambda: 0.9
    learning_rate: [0.003, 0]
    policy_kwargs: {net_arch: {pi: [64, 64], vf: [64, 64]}, activation_fn: SiLU, log_std_init: -1.8}

# Tuning takes minutes, so its results are stored. They were found on the training days by
#   cosimgym evaluate feeder --set evaluation.rule.generations=70 --set evaluation.constant={} \
#       --set evaluation.rule.parameters={}
evaluation:
  constant: {battery.*/P_set: 0}    # the search found a discharge, which for empty batteries is the same
  rule:
    controller: rules.py:PeakShaving
    parameters:
      near_limit: 2063
      far_limit: 4267
      trust: 0.4782
      bias: -599.6
      night_soc: 0.001097
      night_power: 0.1251
      fill_from: 12.73
      reserve: 0.5377
      sell_from: 22.24
    tune:
      near_limit: [1000, 9000]
      far_limit: [1000, 9000]
      trust: [0, 1]
      bias: [-800, 200]
      night_soc: [0, 0.5]
      night_power: [0, 2000]
      fill_from: [8, 18]
      reserve: [0, 1]
      sell_from: [18, 24]
    generations: 0
  tuning_episodes: 48
  kpis:
    stored_energy: {topic: battery.*/E_stored, measure: change}
