"""Training a policy, and comparing it with baselines and the optimum."""
