"""The commands: each reads its flags, and makes one call."""
