"""Reads the files of other programs as scenarios: the original CosimGym's, and those of `helics run`."""
