# The `reinforcement_learning_config` of barn.yaml in the older generation, discrete and rolling.
seed: 3
agent:
  model_name: rl_simple_DQN
  reward_function: barn_rewards.thrift
  env:
    observations: [outside.sky.0.T_ext, farm.pen.0.T_indoor]
    observation_causality: [same_step, next_step]
    additional_observations: [farm.pump.0.P_elec]
    reset_observation_defaults: {farm.pen.0.T_indoor: 12}
    force_reset_observation_defaults: false
    include_prev_obs: [0, 0]
    actions: [farm.pump.0.modulation]
    action_spaces_type: [discrete]
    action_bins: [3]
  hyperparameters: {learning_rate: 1e-3, gradient_clip: 5.0}
training:
  mode: online
  episode_length: 6
  n_episodes: 50
  reset_mode: rolling
  rolling_window: 2
  exploration: {strategy: epsilon_greedy, final_epsilon: 0.1, epsilon_decay_steps: 150}
test: {total_steps: 18, deterministic: true}
checkpointing: {single_best_checkpoint: best.pth}
