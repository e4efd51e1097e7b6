#!/usr/bin/env python
"""A3C: train_a3c.py PROCESSES ROM. The same as `kerasrl train a3c`."""

import sys

from kerasrl.cli.main import main

if __name__ == "__main__":
    main(["train", "a3c", *sys.argv[1:]])
