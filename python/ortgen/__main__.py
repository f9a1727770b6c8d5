"""`python -m ortgen`."""

import sys

from ortgen.cli import main

if __name__ == "__main__":
    sys.exit(main())
