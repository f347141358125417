"""Sizes past which a scenario is refused before it can exhaust memory. All lie well above real use."""

FILE_BYTES = 4_000_000
YAML_VALUES = 1_000_000  # with aliases expanded
YAML_DEPTH = 50
FEDERATES = 20_000
INSTANCES_TIMES_COPIES = 10_000_000  # of one federate
NUMBERS = 100_000_000  # in one publication, or in the observations of all copies
NUMBERS_BETWEEN_PROCESSES = 2_000_000  # a HELICS message holds 16 MB
