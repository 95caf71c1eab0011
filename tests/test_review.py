import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import step

from lib.annotations.geojson import read_geojson, write_geojson
from lib.annotations.shapes import Annotation
from lib.boxes import Boxes
from lib.metrics import Comparison
from lib.phantoms.kidney import write_kidneys
from lib.review import Mistakes


def test_mistakes_come_in_the_order_of_the_models_certainty():
    misses = Boxes.of([[0, 0, 10, 10], [50, 0, 60, 10]])
    alarms = Boxes.of([[100, 0, 110, 10], [200, 0, 210, 10]], 0, [0.6, 0.9])
    mistakes = Mistakes.of(Comparison(Boxes.of([]), alarms, misses), Boxes.of([[1, 1, 10, 10]], 0, 0.3))
    assert mistakes.titles() == [["F1 0.90", "F2 0.60"], ["M1 0.00", "M2 0.30"]]
    assert mistakes.misses.xyxy[0, 0] == 50


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A slide whose labels lack two glomeruli and have two false ones."""
    folder = tmp_path_factory.mktemp("review")
    write_kidneys(folder / "run" / "slides", 1, (3000, 2400))
    labels = read_geojson(path := folder / "run" / "slides" / "phantom_01.geojson")
    glomeruli = sorted((each for each in labels if each.name == "glomerulus"), key=lambda each: -each.shape_l0.area)
    false = [Annotation("glomerulus", each.shape_l0.centroid.buffer(4)) for each in glomeruli[2:4]]
    write_geojson(path, [each for each in labels if each not in glomeruli[:2]] + false)
    step(1, folder / "run", "--study", "glomeruli", "--slides", path.parent)
    step(4, folder / "run", "--model", "glomeruli")
    step(5, folder / "run")
    return folder / "run"


@pytest.fixture
def run(tmp_path, scored):
    return shutil.copytree(scored, tmp_path / "run")


def counts(run):
    return pd.read_csv(run / "evaluation" / "metrics.csv").iloc[0][["tp", "fp", "fn"]].to_numpy(int)


def review(run):
    """As in QuPath: one false alarm becomes a glomerulus, one false label goes, and the others are left undecided."""
    path = run / "review" / "phantom_01.geojson"
    features = json.loads(path.read_text())["features"]
    by_title = {each["properties"].get("name", " ").split(" ")[0]: each for each in features}
    by_title["F1"]["properties"]["classification"] = {"name": "Glomerulus", "color": [1, 2, 3]}
    misses = [each for title, each in by_title.items() if title.startswith("M")]
    for miss in misses:
        miss["properties"]["classification"] = {"names": ["glomerulus", "missed"]}
    features.remove(min(misses, key=lambda each: shapely.geometry.shape(each["geometry"]).area))
    path.write_text(json.dumps(features))


def test_corrections_become_labels_and_the_originals_stay(run):
    before, original = counts(run), (run / "slides" / "phantom_01.geojson").read_bytes()
    names = [each.name for each in read_geojson(run / "review" / "phantom_01.geojson")]
    assert [names.count(name) for name in ("glomerulus", "False alarm", "glomerulus: missed")] == before.tolist()
    assert min(before) >= 2
    review(run)
    assert "has your corrections" in step(5, run).stdout
    step(1, run, "--corrections")
    step(5, run)
    assert (counts(run) - before).tolist() == [1, -1, -1]
    assert (run / "slides" / "phantom_01.geojson").read_bytes() == original
    assert "Cortex" in {each.name for each in read_geojson(run / "corrections" / "phantom_01.1.geojson")}

    assert "keeps its corrected labels" in step(1, run, "--slides", run / "slides").stdout
    assert "no corrections to take" in step(1, run, "--corrections").stdout
    review(run)
    step(1, run, "--corrections")
    step(5, run)
    assert np.array_equal(counts(run) - before, [2, -2, -2])
    assert len(list(run.glob("corrections/*"))) == 2


def test_a_review_of_earlier_labels_does_not_undo_later_ones(run):
    review(run)
    path = run / "slides" / "phantom_01.geojson"
    write_geojson(path, read_geojson(path)[1:])
    step(1, run)
    assert "is not of the labels" in step(1, run, "--corrections").stdout
    assert not (run / "corrections").exists()
