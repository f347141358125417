"""All that is about the original CosimGym: its scenario format, its models and its reward functions."""
