"""The agents. Each builds its parts, and has a loop that fits a screen."""
