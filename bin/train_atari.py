#!/usr/bin/env python
"""DQN on Atari pixels. The same as `kerasrl train dqn`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "dqn", *sys.argv[1:]])
