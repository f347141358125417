"""From a `Scenario` to a `Plan`: stages, offsets and links, as pure data. Nothing here starts anything."""
