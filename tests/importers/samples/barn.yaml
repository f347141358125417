# The newer generation: two federations, two pens, and an agent that drives the heater of the first.
version: 1.0.0
name: barn
start_time: "2024-11-04T00:00:00"
end_time: "2024-11-04T01:00:00"
log_level: INFO
memory_config: {attrs: all}

reinforcement_learning_config:
  seed: 3
  environment:
    observations:
      outside.sky.0.T_ext: {reset_default: 2.0}
      farm.pen.0.T_indoor: {bounds: [-10, 40]}
      farm.pump.0.P_elec: {role: extra}
    actions:
      farm.pump.0.modulation: null
    reward: barn_rewards.thrift
  agent:
    model_name: rl_simple_SACsb3
    backend: stable_baselines3
    hyperparameters: {gamma: 0.9, train_frequency: 2, net_arch: [16, 16]}
    params: {gradient_clip: 5.0, replay_buffer: {buffer_size: 500, prefill_steps: 12}}
  run:
    train: {episodes: 5, episode_length: 6}
    test: {episodes: 2, episode_length: 6, deterministic: true}
  experiment: {checkpoint: {best: best.pth}}

federations:
  outside:
    broker_config: {core_type: zmq, federates: 1}
    federate_configs:
      sky:
        type: base
        timing_configs: {real_period: 1200}
        connections:
          publishes: [{key: T_ext, type: double, units: "°C"}]
        model_configs:
          instantiation: {model_name: weather_csv_reader}
          parameters: {csv_path: barn.csv, column: outdoor}
  farm:
    federate_configs:
      pump:
        core_name: pumps
        timing_configs: {real_period: 1200, time_offset: 0.2}
        flags: {terminate_on_error: true, wait_for_current_time_update: false}
        connections:
          endpoints: []
          subscribes:
            - {key: modulation, type: double, units: "-"}
            - {key: T_ext, type: double, units: "°C", targets: [sky.0/T_ext]}
        model_configs:
          instantiation: {model_name: simple_heatpump, prefix: hp}
          parameters: {P_rated: [900], T_supply: 35, COP_max: 4.2}
      pen:
        timing_configs: {real_period: 1200, time_offset: 0.3}
        connections:
          subscribes:
            - {key: T_ext, type: double, units: "°C", targets: [sky.0/T_ext]}
            - {key: Q_heat, type: double, units: W, targets: {"0": [pump.0/Q_heat]}}
        model_configs:
          instantiation: {model_name: simple_building, n_instances: 2, parallel_execution: false}
          parameters: {thermal_capacitance: [2e6, 4e6], thermal_resistance: 0.01, T_initial: [12, 9]}
          init_state: {T_indoor: [12, 9]}
          user_defined: {solver: euler}
