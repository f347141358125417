"""Each federate by itself, before it is linked to any other."""
