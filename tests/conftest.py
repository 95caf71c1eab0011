import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from lib.phantoms.kidney import draw_kidney
from lib.study import Scoring, changed, load_study

ROOT = Path(__file__).parent.parent


def command(number, *args):
    (script,) = ROOT.glob(f"0{number}_*.py" if isinstance(number, int) else f"{number}.py")
    return [sys.executable, script, *map(str, args)]


def step(number, *args, fails=False):
    """Run a script as users do. Whatever happens, they must never see a traceback."""
    result = subprocess.run(command(number, *args), capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode != 0) == fails, result.stdout + result.stderr
    return result


def brief_study(folder, name, recipe=None, **changes):
    """A study file with some values changed. Without a recipe it starts from noise, and needs no download."""
    study = changed(load_study(name, recipe), {} if recipe else {"network.weights": ""})
    (folder / "brief.toml").write_bytes(msgspec.toml.encode(changed(study, changes)))
    return folder / "brief.toml"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def by_iou(min_iou):
    return Scoring(0.5, "iou", min_iou)


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data set {name} is not here")
    return path


@pytest.fixture(scope="session")
def study():
    return load_study("glomeruli")


@pytest.fixture(scope="session")
def liver_study():
    return load_study("liver")


@pytest.fixture(scope="session")
def kidney():
    """A phantom's pixels and annotations."""
    return draw_kidney((2400, 2000), "PAS", np.random.default_rng(1))
