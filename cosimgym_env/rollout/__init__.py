"""Runs controllers and policies on listed episodes, for training and for evaluation."""
