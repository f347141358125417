"""From the agent's inputs to the reward, the constraints and the `terminate` conditions."""

from cosimgym_env.env.rewards.evaluation import Rewards, RewardsState, Terms, as_floats, split_terms

__all__ = ["Rewards", "RewardsState", "Terms", "as_floats", "split_terms"]
