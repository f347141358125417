"""Runs the `BaseModel` subclasses of a checkout of the original CosimGym."""
