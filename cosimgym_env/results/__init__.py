"""What is kept of a simulation: recordings and pictures."""
