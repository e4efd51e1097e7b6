"""What PPO, A2C and A3C have in common."""
