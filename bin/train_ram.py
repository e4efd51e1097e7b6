#!/usr/bin/env python
"""DQN on the console's RAM. The same as `kerasrl train dqn --obs-type ram`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "dqn", "--obs-type", "ram", *sys.argv[1:]])
