"""`lccf forecast` for `ray job submit`; it takes the same arguments."""

import sys

from lightning_ccf.cli.main import main

main(["forecast", *sys.argv[1:]])
