#!/usr/bin/env python
"""PPO on Atari pixels. The same as `kerasrl train ppo`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "ppo", *sys.argv[1:]])
