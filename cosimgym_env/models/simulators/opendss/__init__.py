"""An unbalanced distribution grid, given as an OpenDSS script."""
