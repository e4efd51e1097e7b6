#!/usr/bin/env python
"""SAC, for continuous actions. The same as `kerasrl train sac`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "sac", *sys.argv[1:]])
