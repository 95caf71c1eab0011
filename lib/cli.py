"""What every script does at the command line. It loads nothing slow, so that --help answers at once."""

import argparse
import io
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

from .errors import InputError
from .messages import in_users_words


def parser_for(script_doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        in_users_words(Path(sys.argv[0]).name),
        description=in_users_words(script_doc),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder that holds this run's results")
    return parser


def add_slide_options(parser: argparse.ArgumentParser) -> None:
    slides_help = "slides, folders of slides or slide sheets to add to the run"
    parser.add_argument("--slides", type=Path, nargs="+", action="extend", default=[], metavar="PATH", help=slides_help)
    mpp_help = "µm per pixel of these slides, in place of what their files say; a sheet's mpp column comes first"
    parser.add_argument("--mpp", type=positive_number, metavar="X", help=mpp_help)


def add_scheduler_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster, to do the slides there")


def positive_number(text: str) -> float:
    number = float(text.replace(",", "."))
    if not 0 < number < math.inf:
        raise ValueError(text)
    return number


def run_step(main: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    """Run a script's `main`. What the user can put right ends it with one line, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console can show µ
    if getattr(args, "scheduler", None):  # workers have working folders of their own
        args = argparse.Namespace(**{name: _absolute(value) for name, value in vars(args).items()})
    try:
        main(args)
    except (InputError, OSError) as error:
        sys.exit(in_users_words(f"error: {error}"))
    except KeyboardInterrupt:
        sys.stdout.flush()
        print("stopped; the same command goes on from here", file=sys.stderr, flush=True)
        os._exit(130)  # without waiting for the slides under way, whose files are whole or absent


def _absolute(value: object) -> object:
    if isinstance(value, list):
        return [_absolute(each) for each in value]
    return value.absolute() if isinstance(value, Path) else value
