"""Translates a federation that `helics run` starts, from its runner file and its federates' configs."""

from cosimgym_env.importers.helics_run.runner import is_runner_file
from cosimgym_env.importers.helics_run.translation import translate

__all__ = ["is_runner_file", "translate"]
