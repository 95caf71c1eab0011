"""What every script does at the command line."""

import argparse
import io
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import shapely

from .errors import InputError
from .sheet import Entry


def parser_for(script_doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=script_doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder that holds this run's results")
    return parser


def add_slide_options(parser: argparse.ArgumentParser) -> None:
    slides_help = "slides, folders of slides or slide sheets to add to the run"
    parser.add_argument("--slides", type=Path, nargs="+", action="extend", default=[], metavar="PATH", help=slides_help)
    mpp_help = "µm per pixel of these slides, in place of what their files say; a sheet's mpp column comes first"
    parser.add_argument("--mpp", type=positive_number, metavar="X", help=mpp_help)


def positive_number(text: str) -> float:
    number = float(text.replace(",", "."))
    if not 0 < number < math.inf:
        raise ValueError(text)
    return number


def run_step(main: Callable[[], None]) -> None:
    """Run a script's `main`. What the user can put right ends it with one line, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console can show µ
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        sys.exit(130)


def for_each_slide(entries: Iterable[Entry], work: Callable[[Entry], str]) -> list[Entry]:
    """Print the line that `work` returns for each slide. A bad slide fails alone, and is returned."""
    failed = []
    for entry in entries:
        try:
            print(f"{entry.name}: {work(entry)}", flush=True)
        except InputError as error:
            about = "" if entry.slide.stem in str(error) or entry.name in str(error) else f"{entry.name}: "
            print(f"error: {about}{error}", file=sys.stderr, flush=True)
            failed.append(entry)
        except (cv2.error, shapely.errors.ShapelyError, MemoryError) as error:
            print(f"error: {entry.name}: {type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr)
            failed.append(entry)
    return failed


def exit_if_any(failed: list[Entry], total: int) -> None:
    if failed:
        names = ", ".join(entry.name for entry in failed)
        sys.exit(f"{len(failed)} of {total} slides failed: {names}" if total > 1 else 1)
