"""Gymnasium and the Atari emulator behind one batched interface. No TensorFlow."""
