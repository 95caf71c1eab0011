"""Steps that are killed, or run out of disk, end as an unbroken run does when the same command is given again."""

import shutil
import subprocess
import sys

import pytest
from conftest import command, contents, step

from lib.phantoms.kidney import write_kidneys
from lib.phantoms.liver import write_livers
from lib.phantoms.tma import write_tmas
from lib.sheet import write_sheet

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")

# Runs a script, and strikes just before its Nth file, or the one of a name, is moved into place.
STRIKER = """
import errno, itertools, os, pathlib, runpy, signal, sys
how, moment, count = sys.argv[1], sys.argv[2], itertools.count(1)
def replace(self, target, real=pathlib.Path.replace):
    if next(count) >= int(moment) if moment.isdigit() else target.name == moment:
        os.kill(os.getpid(), signal.SIGKILL) if how == "kill" else self.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    return real(self, target)
pathlib.Path.replace = replace
sys.argv = sys.argv[3:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def struck(how, moment, number, *args):
    arguments = [sys.executable, "-c", STRIKER, how, str(moment), *command(number, *args)[1:]]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == (-9 if how == "kill" else 1), f"step {number} ended before its file {moment}"


def check(tmp_path, steps):
    """`steps` has each step's number, arguments, and the moments at which it is stopped."""
    whole, broken = tmp_path / "whole" / "run", tmp_path / "broken" / "run"
    for number, args, moments in steps:
        shutil.rmtree(broken, ignore_errors=True)
        if whole.exists():
            shutil.copytree(whole, broken)
        step(number, whole, *args)
        for index, moment in enumerate(moments):
            struck("disk" if index == 1 else "kill", moment, number, broken, *args)
        step(number, broken, *args)
        expected, actual = contents(whole), contents(broken)
        assert actual.keys() == expected.keys()
        assert [name for name in expected if actual[name] != expected[name]] == []


def test_kidney(tmp_path):
    write_kidneys(tmp_path / "slides", 2, (2400, 2000))
    first = ["--study", "glomeruli", "--slides", tmp_path / "slides"]
    check(
        tmp_path,
        [(1, first, (2, 3, 6, 9)), (4, ["--model", "glomeruli"], (4, 5, 8)), (5, [], (1, 3, 5)), (6, [], (2, 5))],
    )


def test_liver(tmp_path):
    write_sheet(tmp_path / "s.csv", write_livers(tmp_path, 1, (2400, 2000))[:2])
    first = ["--study", "liver", "--slides", tmp_path / "s.csv"]
    check(tmp_path, [(1, first, (5,)), (2, [], (2, 4, 5)), (6, ["--use", "annotations"], (2, 11))])


def test_tissue_microarray(tmp_path):
    write_sheet(tmp_path / "s.csv", write_tmas(tmp_path, ("test",), (3, 1)))
    (tmp_path / "s.csv").write_text((tmp_path / "s.csv").read_text().replace(",CD8,", ",CK,"))
    first = ["--study", "epithelium", "--slides", tmp_path / "s.csv", "--tma"]
    check(tmp_path, [(1, first, (9, 9)), (2, [], (5, 8, 8, 4))])
