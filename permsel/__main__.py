"""Run the command line as `python -m permsel`."""

import sys

from permsel._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
