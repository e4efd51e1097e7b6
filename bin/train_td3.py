#!/usr/bin/env python
"""TD3, for continuous actions. The same as `kerasrl train td3`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "td3", *sys.argv[1:]])
