import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import real_data
from msgspec.structs import replace

from lib.annotations import formats
from lib.annotations.checks import fit_to_study
from lib.annotations.formats import Canvas, read_annotations
from lib.annotations.geojson import write_geojson
from lib.annotations.shapes import Annotation
from lib.annotations.viewers import write_asap
from lib.errors import InputError
from lib.intake import describe_classes
from lib.opening import canvas_of
from lib.phantoms.drawing import blob
from lib.rasters import polygons_in
from lib.slides import Slide

CANVAS = Canvas((8000, 4000), "slide")


@pytest.fixture
def read(tmp_path):
    def read(name, text, canvas=CANVAS, **options):
        (tmp_path / name).write_text(text, "utf-8")
        return read_annotations(tmp_path / name, canvas, ["glomerulus"], **options)

    return read


def summary(annotations):
    return [(each.name, each.shape_l0.bounds, round(each.shape_l0.area)) for each in annotations]


def asap(kind, group, *xy):
    corners = "".join(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in list(enumerate(xy))[::-1])
    return f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>{corners}</Coordinates></Annotation>'


def region(kind, *xy, negative=0, text=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in xy)
    return f'<Region Type="{kind}" Text="{text}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'


def square(low, high):
    return (low, low), (high, low), (high, high), (low, high)


def test_asap_counts_from_the_canvas_unless_told_otherwise(read):
    parts = (
        asap("Spline", "a", *square(100, "110,5"))
        + asap("Dot", "None", (120, 130))
        + asap("Measurement", "a", *square(100, 200))
    )
    text, canvas = f"<ASAP_Annotations>{parts}</ASAP_Annotations>", Canvas((900, 900), origin=(100, 50))
    assert summary(read("a.xml", text, canvas)) == [
        ("a", (0, 50, 10.5, 60.5), 110),
        ("", (20, 80, 20, 80), 0),
        ("a", (0, 50, 100, 150), 0),
    ]
    assert read("a.xml", text, canvas, counts_from="scan")[1].shape_l0.bounds[:2] == (120, 130)
    point = '{"type": "Point", "coordinates": [120, 130]}'
    assert [read("a.json", point, canvas, counts_from=corner)[0].shape_l0.x for corner in ("", "canvas")] == [120, 20]


def test_imagescope_keeps_holes_and_islands_and_finds_the_class_wherever_it_is(read):
    first = region(0, *square(0, 100)) + region(0, *square(20, 60), negative=1) + region(0, *square(30, 40))
    second = (
        region(2, (200, 0), (240, 20), text="Glomerulus")
        + region(4, (0, 0), (9, 9))
        + region(1, (5, 9), (1, 1), text="7")
    )
    text = f"""<Annotations><Annotation Name="tumour">{first}</Annotation><Annotation Name="">
        <Attributes><Attribute Name="Description" Value=""/><Attribute Name="vein" Value=""/></Attributes>{second}
        </Annotation></Annotations>"""
    assert summary(read("a.xml", text)) == [
        ("tumour", (0, 0, 100, 100), 8400),
        ("tumour", (30, 30, 40, 40), 100),
        ("Glomerulus", (200, 0, 240, 20), 628),
        ("vein", (0, 0, 9, 9), 0),
        ("vein", (1, 1, 5, 9), 32),
    ]


def test_ndpa_counts_nanometres_from_the_centre_and_its_lines_are_no_areas(read, study, tmp_path):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in square(1000, 6000))
    shapes = [f"<closed>{closed}</closed><pointlist>{points}</pointlist>" for closed in (1, 0)]
    shapes += ["<x>0</x><y>0</y><radius>5000</radius>", "<x1>0</x1><y1>0</y1><x2>500</x2><y2>0</y2>", ""]
    states = [
        f"<ndpviewstate><title>glomerulus</title><x>9</x><annotation>{each}</annotation></ndpviewstate>"
        for each in shapes
    ]
    text = f"<annotations>{''.join(states)}</annotations>"
    properties = {f"openslide.mpp-{axis}": "0.5" for axis in "xy"}
    properties |= {"hamamatsu.XOffsetFromSlideCentre": "1000", "hamamatsu.YOffsetFromSlideCentre": "-4000"}
    found = read("a.ndpa", text, Canvas((800, 400), properties=properties))
    assert summary(found[:3:2]) == [
        ("glomerulus", (400, 210, 410, 220), 100),
        ("glomerulus", (388, 198, 408, 218), 314),
    ]
    fitted = fit_to_study(found, study, 0.5, tmp_path)
    assert describe_classes(fitted, study, True) == "3 glomerulus (no area: skipped), 2 glomerulus"
    with pytest.raises(InputError, match="need the NDPI slide"):
        read("a.ndpa", text)


def test_voc_boxes_from_a_reduced_image_are_enlarged(read):
    box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>25</ymax></bndbox>"
    objects = "".join(f"<object><name>a</name><difficult>{flag}</difficult>{box}</object>" for flag in (0, 1))
    text = f"<annotation><size><width>1000</width><height>500</height></size>{objects}</annotation>"
    assert summary(read("a.xml", text)) == [(name, (80, 160, 240, 200), 6400) for name in ("a", "Ignore*")]
    with pytest.raises(InputError, match="1000 x 900 px, which is no copy"):
        read("a.xml", text.replace("500", "900"))


def test_coco_gives_the_outlines_or_boxes_of_the_image_with_the_slides_name(read):
    images = [
        {"id": n, "file_name": name, "width": 4000, "height": 2000} for n, name in enumerate(["x.png", "in\\Slide.jpg"])
    ]
    common = {"image_id": 1, "category_id": 5, "bbox": [1, 2, 3, 4]}
    shapes = [common, common | {"segmentation": [[0, 0, 9, 0, 0, 9]]}, common | {"image_id": 0}]
    text = json.dumps({"images": images, "categories": [{"id": 5, "name": "a"}], "annotations": shapes})
    assert summary(read("a.json", text)) == [("a", (2, 4, 8, 12), 48), ("a", (0, 0, 18, 18), 162)]
    with pytest.raises(InputError, match="0 of its images are named other"):
        read("a.json", text, Canvas((8000, 4000), "other"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
        ("<annotations><image/></annotations>", "not the XML of"),
        ("<ASAP_Annotations><Annot", "unclosed token"),
        (f"<ASAP_Annotations>{asap('Polygon', 'a')}</ASAP_Annotations>", "none of its 1 annotations"),
        (f"<ASAP_Annotations>{asap('Dot', 'a', ('nan', 1))}</ASAP_Annotations>", "not a coordinate"),
    ],
)
def test_xml_that_cannot_be_used_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read("a.xml", text)


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_LABEL_MB", "the limit for such a file"), ("MAX_VERTICES", "1 vertices")]
)
def test_files_past_the_limits_are_refused(read, monkeypatch, limit, cause):
    monkeypatch.setattr(formats, limit, 0)
    with pytest.raises(InputError, match=cause):
        read("a.json", '{"type": "Point", "coordinates": [1, 1]}')


def test_a_study_maps_the_users_names_and_says_when_its_class_is_absent(study, tmp_path):
    shapes = [
        Annotation(name, shapely.box(0, 0, 9, 9 + index)) for index, name in enumerate(["Renal_Corpuscle", "", "vein"])
    ]
    fitted = fit_to_study(shapes, replace(study, aliases={"glomerulus": ["renal corpuscle", ""]}), 1.0, tmp_path)
    assert describe_classes(fitted, study, True) == "2 glomerulus, 1 vein"
    assert describe_classes(fitted[2:], study, True) == "1 vein; NO glomerulus"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("name", "write"), [("a.xml", write_asap), ("a.geojson", write_geojson)])
def test_a_round_trip_leaves_outlines_holes_and_names_unchanged(tmp_path, name, write, seed):
    rng, written = np.random.default_rng(seed), []
    for xy in rng.uniform(0, 200_000, (5, 2)):
        outline, hole, island = (blob(xy, np.full(2, radius), 0.08, rng) for radius in (300, 100, 30))
        written += [Annotation("<tumeur & é>", shapely.set_precision(each, 0.01)) for each in (outline - hole, island)]
    write(tmp_path / name, written)
    for before, after in zip(written, read_annotations(tmp_path / name, CANVAS, ["a"]), strict=True):
        assert after.name == before.name
        assert shapely.equals_exact(after.shape_l0, before.shape_l0, 1e-6, normalize=True)


def test_real_label_files_give_the_expected_counts_and_bounds():
    folder = real_data("formats")
    with Slide(folder / "slides/made/mirax_bounds.mrxs") as mirax, Slide(next(folder.glob("slides/*.ndpi"))) as ndpi:
        mirax, ndpi = canvas_of(mirax), canvas_of(ndpi)
    in_nanometres = {f"openslide.mpp-{axis}": "0.001" for axis in "xy"} | {
        f"hamamatsu.{a}OffsetFromSlideCentre": "0" for a in "XY"
    }
    canvases = {"qupath_for_mirax": [mirax], "hamamatsu": [ndpi], "voc": [Canvas((53248, 23040))]}
    canvases["ndpview"] = [Canvas((0, 0), properties=in_nanometres)]
    canvases["coco"] = [
        Canvas(size, f"terrain{n}") for n, size in ((1, (2048, 1365)), (2, (1024, 682)), (3, (2986, 1680)))
    ]
    for name, rows in pd.read_csv(folder / "expected.csv").fillna({"class": ""}).groupby("file"):
        chosen = next((each for key, each in canvases.items() if key in name), [CANVAS])
        found = [each for canvas in chosen for each in read_annotations(folder / "annotations" / name, canvas, ["a"])]
        total, rows = rows.iloc[-1], rows.iloc[:-1]
        expected = rows[~rows["kind"].str.contains("negative")].groupby("class")["count"].sum().to_dict()
        # Where there is no classification, the name stands in.
        names = Counter(each.name if each.name != each.title or each.name in expected else "" for each in found)
        assert names == expected, name
        frame = "file" if pd.isna(total["l0_xmin"]) else "l0"
        bounds = shapely.total_bounds([each.shape_l0 for each in found]) + np.tile(chosen[0].origin, 2)
        assert bounds == pytest.approx(
            [total[f"{frame}_{side}"] for side in ("xmin", "ymin", "xmax", "ymax")], abs=0.06
        ), name
        assert all(each.shape_l0.is_valid for each in found)
        if "negative" in name:
            assert polygons_in(found[0].shape_l0)[0].area == 240_000
