"""Time 02_register.py as a whole process, beside other tools.

    python tests/benchmarks/registration_speed.py HE.jpg IHC.jpg HE_points.csv --mpp 3.5 \
        --peer 'elastix=python run_elastix.py {fixed} {moving} {points} {out}'
"""

import argparse
import shlex
import tempfile

from timing import print_ratios, script, side_by_side


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("fixed", "moving", "points"):
        parser.add_argument(name)
    parser.add_argument("--mpp", required=True)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = ("--fixed", args.fixed, "--moving", args.moving, "--points", args.points, "--mpp", args.mpp)
        makers = {"histoscout": lambda: script(2, tempfile.mkdtemp(dir=folder), *options)}
        for name, command in (peer.split("=", 1) for peer in args.peer):
            words = [word.format(**vars(args), out=f"{folder}/out.csv") for word in shlex.split(command)]
            makers[name] = words.copy
        print_ratios(side_by_side(makers, args.repeats))


if __name__ == "__main__":
    main()
