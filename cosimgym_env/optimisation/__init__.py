"""A scenario's future as a linear or mixed-integer programme, and its solution."""
