"""`lccf train` for `ray job submit`; it takes the same arguments."""

import sys

from lightning_ccf.cli.main import main

main(["train", *sys.argv[1:]])
