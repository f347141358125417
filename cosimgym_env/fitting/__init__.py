"""From measured inputs and outputs of a federate to its surrogate."""
