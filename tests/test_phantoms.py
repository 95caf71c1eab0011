import openslide
import shapely

from lib.annotations.geojson import read_geojson
from lib.phantoms.drawing import PHANTOM_MPP
from lib.phantoms.kidney import STAIN_LOOKS, write_kidneys


def test_phantoms_are_pyramids_with_a_scale_and_glomeruli_in_their_cortex(tmp_path):
    entries = write_kidneys(tmp_path, 4, (2800, 2200))
    assert [entry.stain for entry in entries] == list(STAIN_LOOKS)
    slide = openslide.OpenSlide(entries[0].slide)
    assert (slide.level_count, float(slide.properties["openslide.mpp-x"])) == (4, PHANTOM_MPP)
    cortex, *glomeruli = (each.shape_l0 for each in read_geojson(entries[0].annotations) if each.name != "artery")
    assert len(glomeruli) >= 3
    assert shapely.contains(cortex, glomeruli).all()
