"""Fits the parameters of a scenario to measurements."""
