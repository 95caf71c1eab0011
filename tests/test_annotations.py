import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from lib.annotations.checks import check_on_tissue, fit_to_study
from lib.annotations.formats import Canvas, read_annotations
from lib.annotations.geojson import read_geojson, write_geojson
from lib.annotations.shapes import Annotation, Labels
from lib.errors import InputError

RING = [[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]
SQUARE = shapely.Polygon(RING)


def feature(properties, kind="Polygon", coordinates=(RING,)):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


CLASSED = feature({"name": "g3", "classification": {"name": "glomerulus"}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        {"type": "FeatureCollection", "features": [CLASSED, {"type": "Feature", "geometry": None}]},
        [CLASSED],
        CLASSED,
        feature({"name": "glomerulus"}),
        feature({"classification": "glomerulus"}),
        feature({"classification": {"names": ["glomerulus"]}}),
        feature(CLASSED["properties"], "MultiPolygon", [[RING]]),
        feature(CLASSED["properties"], "MultiPolygon", [RING]),
    ],
)
def test_every_form_of_geojson_reads_alike(tmp_path, document, encoding):
    (tmp_path / "a.geojson").write_text(json.dumps(document), encoding)
    ((name, shape, *_),) = read_geojson(tmp_path / "a.geojson")
    assert name == "glomerulus"
    assert shape.equals(SQUARE)


@pytest.mark.parametrize(
    "text", ["", "{", '{"images": []}', "[1]", "null", '{"type": "Polygon", "coordinates": [[1]]}']
)
def test_other_files_are_refused_by_name(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=r"a\.json: not GeoJSON"):
        read_geojson(tmp_path / "a.json")


def test_an_outline_that_crosses_itself_is_repaired(tmp_path):
    bow_tie = feature({}, coordinates=[[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]])
    (tmp_path / "a.geojson").write_text(json.dumps(bow_tie))
    shape = read_geojson(tmp_path / "a.geojson")[0].shape_l0
    assert (shape.is_valid, shape.area) == (True, 50)


def test_a_round_trip_keeps_holes_names_and_scores(tmp_path):
    written = Annotation("Glomérule", SQUARE - shapely.box(2.25, 2, 4, 4), 0.75)
    write_geojson(tmp_path / "a.geojson", [written])
    assert read_geojson(tmp_path / "a.geojson") == [written]


def test_rounding_never_writes_an_invalid_outline(tmp_path):
    pinched = shapely.Polygon([(0, 0), (10, 0), (10, 5), (5, 0.001), (0, 5)])
    write_geojson(tmp_path / "a.geojson", [Annotation("a", pinched)])
    written = shapely.from_geojson((tmp_path / "a.geojson").read_text()).geoms[0]
    assert (written.is_valid, written.area) == (True, pytest.approx(25))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_a_reduced_mask_gives_exact_outlines_with_holes(tmp_path, mode):
    mask = np.zeros((50, 100), np.uint8)
    mask[10:20, 30:50] = mask[40:, 90:] = 255
    mask[12:14, 32:36] = 0
    Image.fromarray(mask).convert(mode).save(tmp_path / "a.png")
    found = read_annotations(tmp_path / "a.png", Canvas((400, 200)), ["a"])
    assert sorted((each.shape_l0.bounds, each.shape_l0.area) for each in found) == [
        ((120, 40, 200, 80), 192 * 16),
        ((360, 160, 400, 200), 100 * 16),
    ]


def test_mask_values_are_objects_of_one_class_or_else_classes(tmp_path):
    Image.fromarray(np.array([[0, 1, 2, 3]] * 4, np.uint8)).save(tmp_path / "a.png")
    assert [each.name for each in read_annotations(tmp_path / "a.png", Canvas((4, 4)), ["a"])] == ["a"] * 3
    assert [each.name for each in read_annotations(tmp_path / "a.png", Canvas((4, 4)), "abc")] == ["a", "b", "c"]
    with pytest.raises(InputError, match="value 3 is no class"):
        read_annotations(tmp_path / "a.png", Canvas((4, 4)), ["a", "b"])
    with pytest.raises(InputError, match="cannot cover"):
        read_annotations(tmp_path / "a.png", Canvas((400, 100)), ["a"])


@pytest.mark.parametrize("resampling", [Image.Resampling.BILINEAR, Image.Resampling.LANCZOS])
def test_a_smoothly_resized_mask_keeps_its_objects_and_an_inverted_one_is_refused(tmp_path, resampling):
    mask = np.zeros((50, 100), np.uint8)
    mask[10:20, 30:50] = mask[30:40, 70:80] = 255
    Image.fromarray(mask).resize((400, 200), resampling).save(tmp_path / "a.png")
    found = read_annotations(tmp_path / "a.png", Canvas((400, 200)), ["a"])
    assert sorted(each.shape_l0.bounds for each in found) == [(120, 40, 200, 80), (280, 120, 320, 160)]
    Image.fromarray(255 - mask).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="background must be 0"):
        read_annotations(tmp_path / "a.png", Canvas((400, 200)), ["a"])


def test_subclasses_count_copies_do_not_and_a_frame_needs_no_class(study):
    annotations = [Annotation("Glomerulus: Sclerotic", SQUARE)] * 2 + [Annotation("", shapely.box(0, 0, 99, 99))]
    assert [each.name for each in fit_to_study(annotations, study, 1.0, Path("a"))] == ["glomerulus", ""]
    with pytest.raises(InputError, match="1 outlines have no class"):
        fit_to_study([*annotations, Annotation("", shapely.box(20, 0, 32, 10))], study, 1.0, Path("a"))


def test_names_are_respelt_and_merged_objects_parted(study):
    merged = SQUARE | shapely.box(11, 0, 14, 10) | shapely.box(100, 0, 110, 10)
    annotations = [Annotation(" Glomerulus", merged), Annotation("ignore", SQUARE), Annotation("Vein", SQUARE)]
    fitted = fit_to_study(annotations, study, 1.0, Path("a"))
    assert sorted((each.name, each.shape_l0.area) for each in fitted) == [
        ("Ignore*", 100),
        ("Vein", 100),
        ("glomerulus", 100),
        ("glomerulus", 130),
    ]


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotation("Glomeruli", SQUARE), "'Glomeruli' is not the study's 'glomerulus'"),
        (Annotation("", SQUARE), "no class"),
    ],
)
def test_labels_that_would_be_lost_are_refused(study, annotation, cause):
    with pytest.raises(InputError, match=cause):
        fit_to_study([annotation], study, 1.0, Path("a"))


def test_labels_must_lie_on_the_tissue():
    tissue = np.zeros((10, 10), bool)
    tissue[:3, :3] = True
    labels = Labels.of([Annotation("a", SQUARE)], ["a"])
    check_on_tissue(labels, tissue, 4, Path("a"))
    for l0_per_cell in (1, 0.1):
        with pytest.raises(InputError, match="1 of 1 labels miss the tissue"):
            check_on_tissue(labels, tissue, l0_per_cell, Path("a"))
