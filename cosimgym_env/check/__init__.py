"""A conformance check that users run on their own models."""

from cosimgym_env.check.rules import check_model

__all__ = ["check_model"]
