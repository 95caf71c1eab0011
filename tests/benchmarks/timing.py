"""Timing whole processes side by side."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_once(command):
    """Seconds and peak MB of one process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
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


def script(number, *args):
    return [sys.executable, next(ROOT.glob(f"0{number}_*.py")), *map(str, args)]
