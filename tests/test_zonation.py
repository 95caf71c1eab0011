import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import real_data
from msgspec.structs import replace
from plain_zonation import plain_zonation

from lib.annotations.checks import fit_to_study
from lib.annotations.shapes import Annotation, Labels
from lib.augmentation import with_steatosis
from lib.errors import InputError
from lib.phantoms.drawing import blob, write_pyramid
from lib.phantoms.liver import draw_liver, labels_of, lay_out_liver
from lib.rasters import rasterise
from lib.sheet import Entry
from lib.slides import Slide
from lib.tissue import otsu_tissue_mask, tissue_mask
from lib.zonation.analysis import zone_slide
from lib.zonation.fat import fat_mask
from lib.zonation.lobuli import zone_tissue, zones_of
from lib.zonation.quantify import zone_means
from lib.zonation.section import Section
from lib.zonation.signals import choose_signals, signal_names
from lib.zonation.tables import correlation_table, pooled, size_comparison, vessel_table
from lib.zonation.vessels import Vessels

SIZE = (1500, 1200)


@pytest.fixture(scope="module")
def liver():
    return lay_out_liver(SIZE, np.random.default_rng(3))


@pytest.fixture
def measure(tmp_path, liver_study):
    def measure(rgb, annotations, stain="", names=(), **settings):
        write_pyramid(tmp_path / "a.tif", rgb, 2.0)
        settings = replace(liver_study.zonation, **settings)
        with Slide(tmp_path / "a.tif") as slide:
            section = Section.of(slide, settings)
            zoning = zone_slide(
                slide, section, Vessels.of(Labels.of(annotations, ["PF", "CV"]), ["PF", "CV"]), settings
            )
            signals = choose_signals(Entry(slide.path, stain=stain), list(names), slide, section, 2.0)
            return zone_means(slide, section, zoning, settings.zones, signals, 2.0), signals, section

    return measure


def profile(means, signal):
    return pooled(means[means["signal"] == signal], ["zone"]).sort_values("zone")["mean"].to_numpy()


def drawn(liver, stain):
    return draw_liver(liver, SIZE, stain, np.random.default_rng(0))


def points(*xy):
    return shapely.points(np.array(xy, float))


def test_portality_is_the_share_of_the_way_from_the_veins_edge_to_the_fields():
    vessels = np.array([shapely.Point(20.3, 25.5).buffer(10, quad_segs=64), shapely.Point(90.3, 25.5)])
    portality = zone_tissue(np.ones((50, 100), bool), vessels, np.array([True, False])).portality[25]
    assert portality[30:90] == pytest.approx((np.arange(30, 90) + 0.5 - 30.3) / 60, abs=0.002)
    assert zones_of(portality, 12)[[20, 30, 34, 35, 89]].tolist() == [0, 1, 1, 2, 12]
    assert set(zones_of(portality, 3)) == {0, 1, 2, 3}


def test_every_vein_has_a_lobulus_however_close_they_lie():
    rng = np.random.default_rng(0)
    vessels = points((50, 50), (51, 50), (52, 51), *rng.uniform(0, 200, (60, 2)))
    zoning = zone_tissue(np.ones((200, 200), bool), vessels, np.arange(63) < 30)
    assert np.unique(zoning.lobuli).tolist() == list(range(1, 31))


def test_distances_do_not_jump_across_glass_and_a_piece_without_both_vessels_is_not_zoned():
    tissue = np.zeros((40, 200), bool)
    tissue[5:35, 5:100] = tissue[5:35, 104:195] = True
    zoning = zone_tissue(tissue, points((10, 20), (60, 20), (106, 20), (300, 20)), np.array([True, False, True, False]))
    assert zoning.portality[20, 99] == pytest.approx(89.5 / 129, abs=0.01)
    assert np.isnan(zoning.portality[:, 100:]).all()
    assert not zoning.lobuli[:, 100:].any()
    assert [(piece.is_zoned, len(piece.central_veins)) for piece in zoning.pieces] == [(True, 1), (False, 1)]


def test_sizes_of_a_square_lattice_and_only_its_rim_is_cut(liver_study):
    veins, fields = (np.indices((n, n)).reshape(2, -1).T * 40 + offset for n, offset in ((3, 20.1), (4, 0.1)))
    is_central, xy = np.arange(25) < 9, np.vstack([veins, fields])
    tissue = np.ones((121, 121), bool)
    tissue[70:73, 70:73] = False  # a hole is no edge
    zoning = zone_tissue(tissue, shapely.points(xy), is_central)
    table = vessel_table(Vessels(shapely.points(xy), xy, is_central, ~is_central, None), zoning, 8.0)
    (whole,) = table[table["is_cut"].eq(False).fillna(False)].itertuples()
    assert (whole.lobulus, whole.lobulus_radius_um) == (5, 160)
    assert whole.lobulus_area_um2 == pytest.approx(320**2, rel=0.04)
    assert table["acinus_radius_um"].dropna().tolist() == [160] * 16


def test_zone_means_are_those_of_the_plain_method_at_full_resolution(liver, measure):
    rgb, veins, fields = drawn(liver, "gradient"), liver.central_veins.geoms, liver.portal_fields.geoms
    labels = [Annotation("CV", each) for each in veins] + [Annotation("PF", each) for each in fields]
    means, (signal,), section = measure(rgb, labels, "CYP")
    outlines, is_central = [each.shape_l0 for each in labels], np.arange(len(labels)) < len(veins)
    plain = plain_zonation(rgb, rasterise(liver.section, SIZE), outlines, is_central, section.glass_rgb, signal.weights)
    expected = profile(plain.rename(columns={"area_px": "area_um2"}).assign(signal="DAB"), "DAB")
    assert profile(means, "DAB") == pytest.approx(expected, rel=0.01)


def test_the_papers_centres_give_a_false_dip_that_outlines_remove(liver, measure):
    rgb, boxes = drawn(liver, "H&E"), labels_of(liver)
    papers = profile(measure(rgb, boxes, origin="centre", tissue="otsu")[0], "E")
    ours = profile(measure(rgb, boxes)[0], "E")
    from_points = profile(measure(rgb, [each._replace(shape_l0=each.shape_l0.centroid) for each in boxes])[0], "E")
    assert max(papers[0], papers[-1]) < 0.6 * papers[5]
    assert ours == pytest.approx(ours[5], rel=0.05)
    assert from_points[0] == pytest.approx(ours[5], rel=0.05)


def test_periportal_fat_is_measured_as_periportal(liver, measure):
    rgb, rng = drawn(liver, "H&E"), np.random.default_rng(0)
    band, fat = liver.portal_fields.buffer(50) - liver.portal_fields.buffer(9), shapely.Polygon()
    for xy in (np.indices((75, 60)).reshape(2, -1).T + rng.uniform(0, 0.1, (4500, 2))) * 20:
        fat |= shapely.Point(xy).buffer(7) if band.contains(shapely.Point(xy)) else shapely.Polygon()
    rgb[rasterise(fat, SIZE)] = 245
    shares = profile(measure(rgb, labels_of(liver))[0], "fat")
    assert shares[:4].max() < 0.02
    assert shares[10] == pytest.approx(np.pi * 49 / 400, rel=0.1)


def test_vacuoles_are_fat_even_when_they_touch_but_channels_and_lumina_are_not():
    vacuoles, others = np.zeros((2, 300, 400), np.uint8)
    for centre, radius in (((40, 40), 20), ((78, 40), 20), ((150, 40), 6), ((250, 50), 35)):
        cv2.circle(vacuoles, centre, radius, 255, -1)
    cv2.circle(cv2.line(others, (10, 120), (390, 140), 255, 14), (200, 230), 60, 255, -1)
    fat = fat_mask(vacuoles | others, 1.0)
    assert np.array_equal(fat & vacuoles, vacuoles)
    assert (fat & others).sum() < 0.03 * others.sum()


def test_painted_steatosis_spares_the_vessels():
    rgb, vessel = np.full((160, 160, 3), 100, np.uint8), shapely.Point(80, 80).buffer(40)
    painted = [with_steatosis(rgb, 2.2, vessel, np.full(3, 240), np.random.default_rng(seed)) for seed in range(20)]
    is_fat = np.array(painted)[..., 0] > 200
    assert is_fat.mean() > 0.03
    assert not is_fat[:, rasterise(vessel.buffer(-12), (160, 160))].any()


def test_signals_suit_the_slide(liver, measure):
    he, labels = drawn(liver, "H&E"), labels_of(liver)
    grey = cv2.cvtColor(drawn(liver, "GS")[..., 1], cv2.COLOR_GRAY2RGB)
    glowing = np.dstack([np.zeros(he.shape[:2], np.uint8), 255 - grey[..., 0], 255 - he[..., 0]])
    slides = [(he, ""), (he, "H & E"), (drawn(liver, "GS"), ""), (grey, ""), (glowing, "")]
    chosen = [" ".join(signal.name for signal in measure(rgb, labels, stain)[1]) for rgb, stain in slides]
    assert chosen == ["H E fat", "H E fat", "DAB", "density", "red green blue"]
    with pytest.raises(InputError, match="has no signal DAB, only red, green, blue"):
        measure(glowing, labels, names=["DAB"])
    assert signal_names("dab; Green,dab") == ["DAB", "green"]
    with pytest.raises(InputError, match="'gs' is none of"):
        signal_names("GS")


def test_the_papers_mask_drops_small_pieces_that_the_default_keeps():
    rgb = np.full((400, 500, 3), 240, np.uint8)
    rgb[20:200, 20:200] = rgb[300:330, 20:300] = (200, 100, 180)  # 2.1 mm², and a needle core of 0.54
    rgb[50:58, 50:58] = rgb[100:120, 100:120] = 240  # 0.004 and 0.026 mm²
    papers, ours = otsu_tissue_mask(rgb, 8), tissue_mask(rgb, 8)
    assert papers[[30, 54, 110, 315], [30, 54, 110, 100]].tolist() == [True, True, False, False]
    assert ours[315, 100]


def test_both_cores_of_a_real_needle_biopsy_are_kept(liver_study):
    with Slide(real_data("liver_unlabelled") / "needle_biopsy_2um.jpg", 2.0) as slide:
        section = Section.of(slide, liver_study.zonation)
    is_pink = section.overview[..., 0] > section.overview[..., 1].astype(int) + 40
    assert section.tissue[is_pink].mean() > 0.99


def test_sizes_are_compared_by_their_root_mean_square_difference():
    rows = [("a", "annotations", 100), ("a", "detections", 130), ("b", "annotations", 200), ("b", "detections", 160)]
    vessels = pd.DataFrame(rows, columns=["slide", "source", "lobulus_radius_um"])
    vessels = vessels.assign(**{"class": "CV"}, lobulus=1, acinus_radius_um=np.nan, lobulus_area_um2=1.0)
    table = size_comparison(vessels).set_index(["slide", "quantity"])
    assert table.loc[("a", "lobulus_radius_um"), "difference"] == 30
    assert table.loc[("all", "lobulus_radius_um"), "relative_difference"] == pytest.approx(1250**0.5 / 147.5, abs=1e-3)
    assert table.loc[("b", "cv_count"), "detections"] == 1


def test_stains_correlate_lobulus_by_lobulus_in_level_and_in_slope():
    lobuli, zones = np.indices((6, 3)).reshape(2, -1) + 1
    common = {
        "reference": "he",
        "signal": "DAB",
        "lobulus": lobuli,
        "zone": zones,
        "area_um2": 1.0,
        "is_cut": lobuli == 6,
    }
    parts = [{"slide": name, "mean": lobuli * (9 + sign * zones)} for name, sign in (("a", 1), ("b", -1))]
    (row,) = correlation_table(pd.concat(pd.DataFrame(common | part) for part in parts).reset_index()).itertuples()
    assert (row.lobuli, row.mean_rho, row.slope_rho) == (5, 1, -1)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.25, 0), (0.7, 50)])
def test_fluorescence_is_told_at_any_exposure_and_black_padding_is_none(liver, measure, gain, offset):
    he = drawn(liver, "H&E")
    assert measure(((255 - he) * gain + offset).astype(np.uint8), labels_of(liver))[2].is_fluorescent
    assert not measure(np.pad(he[300:900, 300:1200], ((300, 300), (300, 300), (0, 0))), labels_of(liver))[
        2
    ].is_fluorescent


def test_a_vein_at_the_edge_does_not_take_the_glass_as_its_lumen(measure):
    rgb = np.full((600, 1100, 3), 245, np.uint8)
    rgb[50:550, 50:500] = rgb[50:550, 575:1050] = (200, 100, 180)
    labels = [Annotation(name, shapely.Point(x, 300)) for name, x in (("PF", 100), ("CV", 503), ("PF", 900))]
    means = measure(rgb, labels, names=["green"])[0]
    assert means["area_um2"].sum() == pytest.approx(900 * 1000, rel=0.08)


def test_a_portal_field_marked_by_a_point_has_a_margin(liver, measure):
    marks = [each._replace(shape_l0=each.shape_l0.centroid) for each in labels_of(liver)]
    bare, usual = (profile(measure(drawn(liver, "H&E"), marks, portal_margin_um=um)[0], "E") for um in (0, 30))
    assert bare[-1] < 0.7 * bare[5]
    assert usual[-1] == pytest.approx(usual[5], rel=0.1)


def test_a_large_gap_cuts_the_lobuli_around_it():
    tissue = np.ones((300, 300), bool)
    tissue[160:195, 160:195] = False
    veins, fields = (np.indices((n, n)).reshape(2, -1).T * 100 + offset for n, offset in ((3, 50), (4, 0.1)))
    assert 5 in zone_tissue(tissue, shapely.points(np.vstack([veins, fields])), np.arange(25) < 9).cut_lobuli


def test_nested_and_doubled_labels_are_one_vessel(liver_study, tmp_path):
    shapes = [shapely.Point(0, 0).buffer(9), shapely.Point(5, 0).buffer(40), shapely.Point(60, 0).buffer(18)]
    labels = [
        Annotation(name, shape) for name, shape in zip(["portal vein", "portal tract", "PF"], shapes, strict=True)
    ]
    labels += [Annotation("CV", shapely.MultiPoint([(200, 0), (203, 1), (260, 0)]))]
    kept = fit_to_study(labels, liver_study, 2.0, tmp_path)
    assert [round(each.shape_l0.centroid.x) for each in kept] == [5, 60, 200, 260]


def test_portality_is_exact_to_a_small_part_of_a_cell_in_every_direction():
    rng = np.random.default_rng(0)
    vessels = np.array([blob(np.array(xy), np.array([6.0, 4]), 0.07, rng) for xy in ((30.3, 40.1), (70.7, 35))])
    cells = shapely.points(np.dstack(np.indices((80, 100))[::-1]) + 0.5)
    to_cv, to_pf = (shapely.distance(vessel, cells) for vessel in vessels)
    errors = zone_tissue(np.ones((80, 100), bool), vessels, np.array([True, False])).portality * (to_cv + to_pf) - to_cv
    assert np.abs(errors[(to_cv > 0) & (to_pf > 0)]).mean() < 0.01
