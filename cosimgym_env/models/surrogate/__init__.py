"""The model `surrogate`, and the file that `cosimgym fit` writes for it."""
