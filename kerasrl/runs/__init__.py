"""What can be read of a run from outside: its folder, its status and its progress."""
