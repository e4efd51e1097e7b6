"""One typed dataclass is the command line, the file format and the reference."""
