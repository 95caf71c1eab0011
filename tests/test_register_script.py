import json

import numpy as np
import pandas as pd
import pytest
from conftest import step

from lib.annotations.geojson import read_geojson, write_geojson
from lib.annotations.points import read_points, write_points
from lib.phantoms.drawing import known_warp, warped, write_pyramid
from lib.phantoms.kidney import draw_kidney

POINTS = np.array([(300.0, 300), (900, 400), (500, 800), (600, 500)])
TRUTH, CANVAS = known_warp((1200, 1000), np.random.default_rng(0), 8, 2.0)


@pytest.fixture(scope="module")
def files(tmp_path_factory, kidney):
    folder = tmp_path_factory.mktemp("pair")
    write_pyramid(folder / "HE.tif", kidney[0], 2.0)
    write_geojson(folder / "HE.geojson", kidney[1])
    for name, seed in (("IHC", 1), ("stranger", 2)):
        rgb = draw_kidney((2400, 2000), "silver", np.random.default_rng(seed))[0]
        write_pyramid(folder / f"{name}.tif", warped(rgb, TRUTH, CANVAS), 2.0)
    write_points(folder / "fixed.csv", POINTS)
    write_points(folder / "moving.csv", TRUTH.to_moving(POINTS))
    return folder


def test_a_pair_without_a_study_is_registered_and_scored(tmp_path, files):
    pair = ("--fixed", files / "HE.tif", "--moving", files / "IHC.tif")
    step(2, tmp_path, *pair, "--points", files / "fixed.csv", "--landmarks", files / "fixed.csv", files / "moving.csv")
    assert read_points(tmp_path / "registration/IHC/points.csv") == pytest.approx(TRUTH.to_moving(POINTS), abs=1.5)
    step(5, tmp_path)
    (row,) = pd.read_csv(tmp_path / "evaluation/registration.csv").itertuples()
    assert (row.status, row.landmarks, row.robustness) == ("ok", 4, 1)
    assert row.median_tre_um < 2
    assert 'id="registration"' in (tmp_path / "report/index.html").read_text("utf-8")

    pd.read_csv(tmp_path / "slides.csv").assign(mpp=3).to_csv(tmp_path / "slides.csv", index=False)
    assert "run 02_register.py first" in step(5, tmp_path, fails=True).stderr


def test_a_failed_pair_carries_nothing_until_guides_rescue_it(tmp_path, files, kidney):
    rows = ["slide,annotations,reference", "stranger.tif,,he", "IHC.tif,,HE.tif", "HE.tif,HE.geojson,"]
    (files / "sheet.csv").write_text("\n".join(rows))
    step(1, tmp_path, "--study", "glomeruli", "--slides", files / "sheet.csv")
    assert "1 of 2 slides failed: stranger" in step(2, tmp_path, "--points", files / "fixed.csv", fails=True).stderr

    carried = read_geojson(tmp_path / "registration/IHC/annotations.geojson")
    assert carried[1].shape_l0.hausdorff_distance(TRUTH.shape_to_moving(kidney[1][1].shape_l0)) < 3
    failed = tmp_path / "registration/stranger"
    assert sorted(path.name for path in failed.iterdir()) == ["checkerboard.jpg", "overlay.jpg", "quality.json"]

    step(2, tmp_path, "--moving", files / "stranger.tif", "--guides", files / "fixed.csv", files / "moving.csv")
    step(2, tmp_path, "--points", files / "fixed.csv")
    assert json.loads((failed / "quality.json").read_text())["quality"]["status"] == "guided"
    assert read_points(failed / "points.csv") == pytest.approx(TRUTH.to_moving(POINTS), abs=3)


def test_half_a_pair_is_refused(tmp_path, files):
    assert "--moving needs --fixed" in step(2, tmp_path, "--moving", files / "IHC.tif", fails=True).stderr
    assert "--fixed needs --moving" in step(2, tmp_path, "--fixed", files / "HE.tif", fails=True).stderr
    assert not any(tmp_path.iterdir())
