"""`lccf tune` for `ray job submit`; it takes the same arguments."""

import sys

from lightning_ccf.cli.main import main

main(["tune", *sys.argv[1:]])
