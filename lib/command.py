"""The installed command. `histoscout detect ...` runs 04_detect.py, and so on."""

import argparse
import os
import runpy
import sys
from importlib.metadata import version

from .messages import AS_COMMAND, ROOT, SCRIPTS


def main() -> None:
    parser = argparse.ArgumentParser("histoscout", description="Turn whole-slide histology images into measurements.")
    parser.add_argument("--version", action="version", version=version("histoscout"))
    parser.add_argument("step", choices=SCRIPTS, help="in this order; STEP --help tells more")
    script = ROOT / SCRIPTS[parser.parse_args(sys.argv[1:2]).step]
    os.environ[AS_COMMAND] = "1"
    sys.path.insert(0, str(ROOT))  # as Python does for a script: there it finds lib
    del sys.argv[1]
    runpy.run_path(str(script), run_name="__main__")
