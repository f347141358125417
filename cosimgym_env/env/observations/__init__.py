"""From the agent's inputs to observations."""

from cosimgym_env.env.observations.rows import Observations, ObsType

__all__ = ["ObsType", "Observations"]
