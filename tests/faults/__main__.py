"""Loads three gateways on PostgreSQL and Redis, injects faults, and checks the invariants afterwards."""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from .cluster import FAULTS
from .guards import GUARDS
from .run import run_with_faults
from .traffic import ACTIVITIES

parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("--tasks", type=int, default=5000, help="at least this many")
parser.add_argument("--faults", type=int, default=10)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--rate", type=float, default=250, help="new tasks a second, at most")
parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=FAULTS)
parser.add_argument("--activities", nargs="+", choices=ACTIVITIES, default=ACTIVITIES)
parser.add_argument("--without", nargs="+", choices=GUARDS, default=[], help="guards to remove")
parser.add_argument("--commit-delay-ms", type=int, default=0, help="makes transactions overlap more")
parser.add_argument("--timeout", dest="timeout_s", type=float, default=90, help="for each client, in seconds")
options = vars(parser.parse_args())

# Otherwise gRPC logs each fork. No child process uses the channels of this one.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
directory = Path(tempfile.mkdtemp(prefix="fault-run-"))
report = run_with_faults(directory, **options, report_progress=partial(print, file=sys.stderr))
print(report)
if report.violated_rules:
    sys.exit(f"The logs are in {directory}.")
shutil.rmtree(directory)
