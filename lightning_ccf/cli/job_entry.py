"""The command line as `lccf submit` runs it on the cluster."""

import sys
from contextlib import redirect_stdout

from lightning_ccf.cli.main import main
from lightning_ccf.runtime.ray.job_output import MarkedLines

if __name__ == "__main__":
    with MarkedLines(sys.stdout) as results, redirect_stdout(results):
        main()
