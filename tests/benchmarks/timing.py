"""Timing whole processes side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_once(command, stdout_path=os.devnull):
    """Seconds and peak MB of one process."""
    started = time.perf_counter()
    with Path(stdout_path).open("wb") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            stderr.seek(0)
            sys.exit(f"failed: {' '.join(map(str, command))}\n{stderr.read()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def side_by_side(makers, repeats):
    """Median seconds and peak MB by name. `makers` give a fresh command each time; they take turns."""
    rounds = [{name: run_once(make()) for name, make in makers.items()} for _ in range(repeats)]
    return {
        name: (statistics.median(each[name][0] for each in rounds), max(each[name][1] for each in rounds))
        for name in makers
    }


def print_ratios(results):
    for name, (seconds, megabytes) in results.items():
        print(f"{name:>14}: {seconds:6.2f} s, {megabytes:5.0f} MB, {seconds / results['histoscout'][0]:.1f} x")


def time_detection(model, slide, mpp, run=None):
    """Step 04's seconds; those less its start-up, which a blank image of 64 px takes; its peak MB; what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        blank, printed = Path(folder, "blank.ppm"), Path(folder, "printed.txt")
        blank.write_bytes(b"P6 64 64 255 " + b"\xff" * 64 * 64 * 3)
        (start_up, _), (seconds, peak_mb) = (
            run_once(script(4, into, "--model", model, "--slides", each, "--mpp", mpp), printed)
            for each, into in ((blank, Path(folder, "blank")), (slide, run or Path(folder, "run")))
        )
        return seconds, seconds - start_up, peak_mb, printed.read_text("utf-8")


def script(number, *args):
    return [sys.executable, next(ROOT.glob(f"0{number}_*.py")), *map(str, args)]
