"""Time 04_detect.py with the shipped model as a whole process, beside another tool.

    python tests/benchmarks/detection_speed.py kidney.jpg --mpp 2.0 --peer 'python sahi_yolo.py {slide} {mpp} 4'

The peer ends by printing the seconds that it took without its start-up. Ours are those of the whole process, less those
of a run on a blank image of 64 px.
"""

import argparse
import shlex
import statistics
import tempfile
from pathlib import Path

from timing import run_once, time_detection


def compare(slide, mpp, peer, repeats):
    with tempfile.TemporaryDirectory() as folder:
        rounds, printed = [], Path(folder, "printed.txt")
        for _ in range(repeats):
            seconds, work_seconds, peak_mb, _ = time_detection("glomeruli", slide, mpp)
            peers_seconds, _ = run_once([word.format(slide=slide, mpp=mpp) for word in shlex.split(peer)], printed)
            rounds.append((seconds, peers_seconds, work_seconds, float(printed.read_text().split()[-1])))
    ours, peers, our_work, peers_work = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{Path(slide).name}: {ours:.2f} s and {peak_mb:.0f} MB, the peer {peers:.2f} s: {peers / ours:.1f} x; "
        f"without start-up {our_work:.2f} s and {peers_work:.2f} s: {peers_work / our_work:.1f} x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide")
    parser.add_argument("--mpp", required=True)
    parser.add_argument("--peer", required=True, help="a command; {slide} and {mpp} are filled in")
    parser.add_argument("--repeats", type=int, default=3)
    compare(**vars(parser.parse_args()))
