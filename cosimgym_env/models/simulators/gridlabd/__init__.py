"""Houses and feeders, given as a GridLAB-D model file."""
