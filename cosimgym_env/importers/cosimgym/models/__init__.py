"""The five models that scenario files of the original CosimGym name."""
