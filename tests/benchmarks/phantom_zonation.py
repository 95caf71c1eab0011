"""How far a finished run on the liver phantoms is from their truth.

python tests/benchmarks/phantom_zonation.py runs/demo/liver
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

sys.path.insert(0, str(Path(__file__).parents[2]))

from lib.annotations.geojson import read_geojson
from lib.phantoms.drawing import PHANTOM_MPP
from lib.phantoms.liver import GRADIENT


def profile(run, slide, signal):
    profiles = pd.read_csv(run / "applications" / "profiles.csv")
    return profiles[(profiles["slide"] == slide) & (profiles["signal"] == signal)]["mean"].to_numpy()


def area_ratios(run, phantoms, slide):
    truth = np.array([each.shape_l0 for each in read_geojson(phantoms / f"{slide}.geojson") if each.name == "lobulus"])
    whole = pd.read_csv(run / "applications" / "vessels.csv").query("slide == @slide and is_cut == False")
    areas_px = [truth[shapely.contains_xy(truth, *xy)][0].area for xy in whole[["x_px", "y_px"]].to_numpy()]
    return whole["lobulus_area_um2"].to_numpy() / areas_px / PHANTOM_MPP**2


def phantom_errors(run, phantoms):
    """The worst relative errors, over the zones or the whole lobuli, of the section that has neighbours."""
    ratios = {f"{name} against its mean": (means := profile(run, "liver_1_HE", name)) / means.mean() for name in "HE"}
    planted = np.interp((np.arange(12) + 0.5) / 12, (0, 1), GRADIENT)
    ratios["the planted gradient"] = profile(run, "liver_1_gradient", "DAB") / planted
    ratios["the areas of its whole lobuli"] = area_ratios(run, phantoms, "liver_1_HE")
    return {name: np.abs(each - 1).max() for name, each in ratios.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, error in phantom_errors(folder, folder / "phantoms").items():
        print(f"{name}: off by at most {error:.1%}")
    slides = [path.stem for path in folder.glob("phantoms/*_HE.tif")]
    errors = np.abs(np.concatenate([area_ratios(folder, folder / "phantoms", slide) for slide in slides]) - 1)
    print(
        f"{len(errors)} lobuli: median {np.median(errors):.1%}, worst {errors.max():.1%}, {sum(errors > 0.05)} over 5%"
    )
    print("GS by zone:", profile(folder, "liver_1_GS", "DAB").round(3))
