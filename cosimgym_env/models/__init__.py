"""The built-in models, and the catalog that finds them and everyone else's."""
