"""A federate's publications and inputs: a value's way into HELICS, and out of it to its reader."""
