import numpy as np
import tifffile

from lib.pyramids import write_label_pyramid


def test_labels_come_back_at_every_level_with_their_scale(tmp_path):
    labels = np.random.default_rng(0).integers(0, 999, (1300, 777), np.uint16)
    write_label_pyramid(tmp_path / "a.ome.tif", labels, 0.62)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        levels = [level.asarray() for level in tiff.series[0].levels]
        assert tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]["PhysicalSizeX"] == 0.62
    assert len(levels) == 3
    assert all(np.array_equal(level, labels[:: 2**index, :: 2**index]) for index, level in enumerate(levels))
