#!/usr/bin/env python
"""DQN over sticky-action levels. The same as `kerasrl train dqn --config levels`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "dqn", "--config", "levels", *sys.argv[1:]])
