"""Functional Mock-up Units as models: what a file declares, its running binary, and the model over both."""
