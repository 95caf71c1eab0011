import numpy as np
import pytest
import shapely

from lib.annotations.shapes import Annotation, Labels
from lib.morphometry import count_table, object_table


def objects(*shapes):
    return object_table(Labels.of([Annotation("a", shape) for shape in shapes], ["a"]), ["a"], mpp=2.0)


def test_a_box_and_its_circle_measure_the_same():
    table = objects(shapely.box(0, 0, 100, 100), shapely.Point(50, 50).buffer(50))
    assert table["diameter_um"].tolist() == pytest.approx([200, 200], rel=0.002)
    assert table["area_um2"].tolist() == pytest.approx([np.pi * 100**2] * 2, rel=0.002)


def test_densities_divide_by_the_tissue_that_was_counted():
    tissue = np.zeros((250, 500), bool)
    tissue[:125] = True  # 8 x 2 mm
    table = objects(*(shapely.box(x, 100, x + 50, 150) for x in (100, 500, 1500, 3500)))
    cortex, left_out = shapely.box(0, 0, 1000, 2000), shapely.box(3000, 0, 4000, 2000)
    counts = count_table(table, ["a"], tissue, {"Cortex": cortex}, left_out, mpp=2.0)
    assert counts[["region", "count", "region_area_mm2", "density_per_mm2"]].to_numpy().tolist() == [
        ["tissue", 3, 12, 0.25],
        ["Cortex", 2, 4, 0.5],
    ]


def test_glass_has_a_count_but_no_density():
    counts = count_table(objects(), ["a"], np.zeros((9, 9), bool), {}, shapely.Polygon(), mpp=2.0)
    assert counts["count"].tolist() == [0]
    assert counts["density_per_mm2"].isna().all()
