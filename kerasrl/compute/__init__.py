"""How TensorFlow is started and made fast, kept apart from what the agents compute."""
