"""EnergyPlus as a model: its input files, the processes that simulate them, and kept forks of those."""
