"""What is kept of a simulation: recordings, tables and pictures."""

from cosimgym_env.results.recording import load_recording

__all__ = ["load_recording"]
