"""A power grid, given as a pandapower network."""
