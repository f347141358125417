"""The agent in the plan: its observations, actions, reward terms and recorded topics."""
