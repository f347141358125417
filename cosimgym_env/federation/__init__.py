"""A plan as a running HELICS federation: its federates, where they run, and how they start and stop."""
