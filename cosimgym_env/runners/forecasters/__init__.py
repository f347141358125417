"""Forecasts of a source that are computed from its past, as a real controller's are."""
