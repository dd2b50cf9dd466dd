"""python launch.py --config=configs/uia_demo.py; --help lists the flags."""

import sys

from rankjax.cli.program import main

if __name__ == "__main__":
    sys.exit(main())
