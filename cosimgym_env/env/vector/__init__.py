"""Many copies of `CosimGym-v0`: in one federation, in a federation each, or in worker processes."""

from cosimgym_env.env.vector.base import CosimVectorEnv, why_not_batched
from cosimgym_env.env.vector.make import make_vector_env

__all__ = ["CosimVectorEnv", "make_vector_env", "why_not_batched"]
