"""The federates that exchange values and messages with foreign programs."""
