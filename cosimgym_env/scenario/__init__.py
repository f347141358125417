"""From a YAML file, a bundled name or a dict to a validated `Scenario`."""
