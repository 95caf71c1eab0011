"""Sizes of lobuli and acini, and what several stains say of the same lobuli."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .lobuli import Zoning
from .section import GRID_MPP
from .vessels import Vessels

SIZES = ("acinus_radius_um", "lobulus_radius_um", "lobulus_area_um2")
MIN_CORRELATED_LOBULI = 5


def vessel_table(vessels: Vessels, zoning: Zoning, mpp: float) -> pd.DataFrame:
    """A row for each vessel on tissue. A radius is half the way to the next vessel of its class in the same piece."""
    areas_um2 = np.zeros(vessels.is_central.sum() + 1)
    for row_of_numbers in zoning.lobuli:  # bincount would copy the whole image to 64 bits
        areas_um2 += np.bincount(row_of_numbers, minlength=len(areas_um2)) * GRID_MPP**2
    numbers, cut = np.cumsum(vessels.is_central), zoning.cut_lobuli
    rows = []
    for piece_number, piece in enumerate(zoning.pieces, start=1):
        for name, radius, members in (("PF", SIZES[0], piece.portal_fields), ("CV", SIZES[1], piece.central_veins)):
            centres_l0 = vessels.centres_l0[members]
            for index, (x, y), gap_l0 in zip(
                members, centres_l0, KDTree(centres_l0).query(centres_l0, [2])[0][:, 0], strict=True
            ):
                row = {"piece": piece_number, "class": name, "x_px": x, "y_px": y}
                row[radius] = gap_l0 * mpp / 2 if np.isfinite(gap_l0) else np.nan
                if name == "CV" and areas_um2[number := numbers[index]]:
                    row |= {"lobulus": number, "lobulus_area_um2": areas_um2[number], "is_cut": number in cut}
                rows.append(row)
    table = pd.DataFrame(rows, columns=["piece", "class", "lobulus", "x_px", "y_px", *SIZES, "is_cut"])
    return table.astype({"lobulus": "Int64", "is_cut": "boolean"} | dict.fromkeys(SIZES, float)).round(1)


def piece_table(zoning: Zoning, mpp: float) -> pd.DataFrame:
    rows = [
        (
            number,
            *np.multiply(piece.centre_xy, GRID_MPP / mpp).round(),
            piece.area_px * GRID_MPP**2,
            len(piece.portal_fields),
            len(piece.central_veins),
            piece.is_zoned,
        )
        for number, piece in enumerate(zoning.pieces, start=1)
    ]
    return pd.DataFrame(rows, columns=["piece", "x_px", "y_px", "area_um2", "pf_count", "cv_count", "is_zoned"])


def size_comparison(vessels: pd.DataFrame) -> pd.DataFrame:
    """Counts and mean sizes from labels and from detections, as in the paper's Table 5 and Figure 4.

    Slide `all` has the means over the slides, and the root mean square of their differences.
    """
    flagged = vessels.assign(pf_count=vessels["class"] == "PF", cv_count=vessels["class"] == "CV")
    figures = flagged.rename(columns={"lobulus": "lobulus_count"}).groupby(["slide", "source"], sort=False)
    figures = figures.agg(
        {"pf_count": "sum", "cv_count": "sum", "lobulus_count": "count"} | dict.fromkeys(SIZES, "mean")
    )
    table = figures.astype(float).rename_axis(columns="quantity").stack().unstack("source", sort=False)
    table = table.reindex(columns=["annotations", "detections"]).rename_axis(columns=None)
    table["difference"] = table["detections"] - table["annotations"]
    by_quantity = table.assign(difference=table["difference"] ** 2).groupby("quantity", sort=False).mean()
    table = pd.concat([table, pd.concat({"all": by_quantity.assign(difference=by_quantity["difference"] ** 0.5)})])
    table["relative_difference"] = table["difference"] / table[["annotations", "detections"]].mean(axis=1)
    return table.rename_axis(["slide", "quantity"]).reset_index().round(3)


def pooled(zonation: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Means over all that has the same `keys`, each zone weighted by its area."""
    sums = (
        zonation.assign(mean=zonation["mean"] * zonation["area_um2"])
        .groupby(keys, sort=False)[["mean", "area_um2"]]
        .sum()
    )
    return sums.assign(mean=sums["mean"] / sums["area_um2"]).round(5).reset_index()


def correlation_table(zonation: pd.DataFrame) -> pd.DataFrame:
    """For each two signals on one reference's lobuli: Spearman's correlation, over the whole lobuli in both, of
    their means and of their slopes from the first zone to the last."""
    rows = []
    for reference, measured in zonation[~zonation["is_cut"]].groupby("reference", sort=False):
        keys = ["slide", "signal", "lobulus"]
        means = pooled(measured, keys).set_index(keys)["mean"]
        weights, zones = measured["area_um2"], measured["zone"]
        sums = pd.DataFrame(
            {"w": weights, "z": weights * zones, "zz": weights * zones**2, "zm": weights * zones * measured["mean"]}
        )
        sums = sums.groupby([measured[key] for key in keys], sort=False).sum()
        slopes = (sums["zm"] - sums["z"] * means) / (sums["zz"] - sums["z"] ** 2 / sums["w"])
        means, slopes = (each.unstack(["slide", "signal"], sort=False) for each in (means, slopes))
        of_means, of_slopes = (each.corr("spearman", MIN_CORRELATED_LOBULI) for each in (means, slopes))
        for first, second in combinations(means.columns, 2):
            count = len(means[[first, second]].dropna())
            rows.append((reference, *first, *second, count, of_means.loc[first, second], of_slopes.loc[first, second]))
    columns = ["reference", "slide", "signal", "other_slide", "other_signal", "lobuli", "mean_rho", "slope_rho"]
    return pd.DataFrame(rows, columns=columns).round(3)
