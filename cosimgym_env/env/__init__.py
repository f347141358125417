"""A running federation as a Gymnasium env: one copy, or many in one federation."""
