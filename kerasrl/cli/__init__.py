"""The commands: flags to a config to one call."""
