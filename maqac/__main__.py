"""`python -m maqac` is the `maqac` command."""

import sys

from maqac.cli import main

if __name__ == "__main__":
    sys.exit(main())
