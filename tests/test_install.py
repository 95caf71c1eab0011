"""histoscout as users install it: into a new environment without extras, and run in an empty folder."""

import os
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from conftest import ROOT, real_data

from lib.phantoms.kidney import write_kidneys
from lib.phantoms.liver import write_livers
from lib.sheet import write_sheet


def call(*arguments, cwd=None, fails=False):
    result = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True, check=False)
    assert (result.returncode != 0) == fails, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the checkout's files as they are now."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT,
        folder,
        ignore=shutil.ignore_patterns(".*", "runs", "build", "__pycache__", "*.egg-info"),
        dirs_exist_ok=True,
    )
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "--no-gpg-sign",
        "-m",
        "Test",
        cwd=folder,
    )
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, source):
    """Built from the git URL, as pip does when it installs from one."""
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, f"git+{source.as_uri()}")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def histoscout(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    call(programs / "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    assert "tensorflow" not in call(programs / "pip", "list").casefold()
    return programs / "histoscout"


def test_the_wheel_is_one_package_with_every_file(wheel, source):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert names == {
        f"histoscout/{name}" for name in call("git", "ls-files", ":(glob)*.py", "lib", "data", cwd=source).split()
    }


def test_everything_but_training_works_and_training_names_its_extra(tmp_path, histoscout):
    write_kidneys(tmp_path / "slides", 1, (3000, 2400))
    call(histoscout, "prepare", "run", "--study", "glomeruli", "--slides", "slides", cwd=tmp_path)
    assert "go on with histoscout train" in call(histoscout, "register", "run", cwd=tmp_path)
    assert "the extra 'train'" in call(histoscout, "train", "run", cwd=tmp_path, fails=True)
    assert "run histoscout detect first" in call(histoscout, "evaluate", "run", cwd=tmp_path, fails=True)
    assert "the extra 'cluster'" in call(
        histoscout, "prepare", "run", "--scheduler", "nowhere", cwd=tmp_path, fails=True
    )
    assert "s on the CPU" in call(histoscout, "detect", "run", "--model", "glomeruli", cwd=tmp_path)
    call(histoscout, "evaluate", "run", cwd=tmp_path)
    call(histoscout, "applications", "run", cwd=tmp_path)
    assert pd.read_csv(tmp_path / "run" / "evaluation" / "metrics.csv")["recall"][0] > 0.7

    write_sheet(tmp_path / "livers.csv", write_livers(tmp_path / "livers", 1, (2400, 2000))[:2])
    call(histoscout, "prepare", "liver", "--study", "liver", "--slides", "livers.csv", cwd=tmp_path)
    call(histoscout, "register", "liver", cwd=tmp_path)
    call(histoscout, "applications", "liver", "--use", "annotations", cwd=tmp_path)
    assert pd.read_csv(tmp_path / "liver" / "applications" / "zonation.csv")["zone"].max() == 12


def test_the_command_finds_the_glomeruli_of_a_real_slide(tmp_path, histoscout):
    slide = real_data("kidney/aaa6a05cc.jpg")  # it has 96
    call(histoscout, "detect", "run", "--model", "glomeruli", "--slides", slide, "--mpp", 2.6, cwd=tmp_path)
    assert len(pd.read_csv(tmp_path / "run" / "detections" / "aaa6a05cc.csv")) == pytest.approx(96, abs=6)
