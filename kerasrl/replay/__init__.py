"""Stores of experience. NumPy only."""
