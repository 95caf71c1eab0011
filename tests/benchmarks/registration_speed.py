"""Time 02_register.py as a whole process, beside other tools.

    python tests/benchmarks/registration_speed.py HE.jpg IHC.jpg HE_points.csv --mpp 3.5 \
        --peer 'elastix=python run_elastix.py {fixed} {moving} {points} {out}'
"""

import argparse
import shlex
import tempfile

from timing import print_ratios, script, side_by_side


def compare(fixed, moving, points, mpp, peers, repeats):
    with tempfile.TemporaryDirectory() as folder:
        options = ("--fixed", fixed, "--moving", moving, "--points", points, "--mpp", mpp)
        makers = {"histoscout": lambda: script(2, tempfile.mkdtemp(dir=folder), *options)}
        files = {"fixed": fixed, "moving": moving, "points": points, "out": f"{folder}/out.csv"}
        for name, command in (peer.split("=", 1) for peer in peers):
            makers[name] = [word.format(**files, mpp=mpp) for word in shlex.split(command)].copy
        print_ratios(side_by_side(makers, repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("fixed", "moving", "points"):
        parser.add_argument(name)
    parser.add_argument("--mpp", required=True)
    parser.add_argument("--peer", action="append", default=[], dest="peers", metavar="NAME=COMMAND")
    parser.add_argument("--repeats", type=int, default=3)
    compare(**vars(parser.parse_args()))
