"""From a call of `learn()` to a run, and what happens between the steps of its loop."""
