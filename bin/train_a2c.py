#!/usr/bin/env python
"""A2C on Atari pixels. The same as `kerasrl train a2c`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "a2c", *sys.argv[1:]])
