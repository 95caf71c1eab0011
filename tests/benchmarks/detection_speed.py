"""Time 04_detect.py with the shipped model as a whole process, beside another tool.

python tests/benchmarks/detection_speed.py kidney.jpg --mpp 2.0 --peer 'python sahi_yolo.py {slide} {mpp} 4'
"""

import argparse
import shlex
import tempfile

from timing import print_ratios, script, side_by_side


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide")
    parser.add_argument("--mpp", required=True)
    parser.add_argument("--peer", help="a command; {slide} and {mpp} are filled in")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = ("--model", "glomeruli", "--slides", args.slide, "--mpp", args.mpp)
        makers = {"histoscout": lambda: script(4, tempfile.mkdtemp(dir=folder), *options)}
        if args.peer:
            makers["peer"] = lambda: [word.format(slide=args.slide, mpp=args.mpp) for word in shlex.split(args.peer)]
        print_ratios(side_by_side(makers, args.repeats))


if __name__ == "__main__":
    main()
