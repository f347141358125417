"""Imports the Python files and modules that a scenario names."""

from cosimgym_env.user_code.loading import absolute, load, source_files, users_code

__all__ = ["absolute", "load", "source_files", "users_code"]
