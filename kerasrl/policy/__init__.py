"""A trained policy: act, save, load, export."""
