"""From the agent's inputs to the reward, the constraints and the `terminate` conditions."""

from cosimgym_env.env.rewards.constraints import RewardsAndConstraints, split_terms
from cosimgym_env.env.rewards.evaluation import Rewards

__all__ = ["Rewards", "RewardsAndConstraints", "split_terms"]
