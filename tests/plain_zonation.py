"""Zonated quantification the plain way, on whole images at full resolution: what ours is checked and timed against."""

import numpy as np
import pandas as pd
import shapely
from scipy import ndimage
from skimage import draw, segmentation


def plain_zonation(rgb, tissue, outlines_px, is_central, glass_rgb, weights, zone_count=12):
    """`lobulus, zone, mean, area_px`, of the optical densities times `weights`."""
    veins, fields = np.zeros(tissue.shape, np.int32), np.zeros(tissue.shape, bool)
    for outline, number, central in zip(outlines_px, np.cumsum(is_central), is_central, strict=True):
        xs, ys = shapely.get_coordinates(outline).T - 0.5
        (veins if central else fields)[draw.polygon(ys, xs, tissue.shape)] = number if central else True
    to_cv, to_pf = (ndimage.distance_transform_edt(mask == 0) for mask in (veins, fields))
    portality = to_cv / (to_cv + to_pf)
    lobuli = segmentation.watershed(portality, veins, mask=tissue | (veins > 0))
    zones = np.minimum(portality * zone_count, zone_count - 1).astype(int)
    bins = np.where(tissue & (veins == 0) & ~fields, lobuli * zone_count + zones, 0)

    signal = np.maximum(-np.log((rgb + 1.0) / (glass_rgb + 1.0)), 0) @ weights
    areas = np.bincount(bins.ravel())
    present = zone_count + np.flatnonzero(areas[zone_count:])
    means = ndimage.mean(signal, bins, present)
    return pd.DataFrame(
        {"lobulus": present // zone_count, "zone": present % zone_count + 1, "mean": means, "area_px": areas[present]}
    )
