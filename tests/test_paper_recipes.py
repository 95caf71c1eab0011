"""Each paper's recipe through steps 01 to 04, on smaller crops and for a few steps."""

import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import brief_study, step

from lib.annotations.geojson import write_geojson
from lib.annotations.shapes import Annotation
from lib.models.card import load_model
from lib.phantoms.drawing import write_pyramid
from lib.rasters import rasterise
from lib.run import Run
from lib.study import load_study

# The mpp stays, so the anchors do too. The backbones start from ImageNet: their normalisation is frozen.
REDUCED = {
    "glomeruli": {
        "tiling": {"window_um": 500},
        "network": {"proposals": 12},
        "training": {"max_steps": 20, "drops": [18], "crop_um": 290, "sampled_proposals": 8, "learning_rate": 0.001},
    },
    "liver": {
        "tiling": {"window_um": 145.3, "overlap_um": 58},
        "network": {
            "backbone": "resnext50",
            "weights": "timm/resnext50_32x4d.a1h_in1k",
            "proposals": 50,
            "channels": 64,
        },
        "training": {
            "max_steps": 48,
            "epochs": 8,
            "drops": [7],
            "crop_um": 145,
            "batch_size": 2,
            "learning_rate": 0.0025,
            "sampled_proposals": 32,
        },
    },
    "epithelium": {
        "tiling": {"window_um": 88, "overlap_um": 22},
        "training": {"max_steps": 24, "epochs": 3, "crop_um": 33, "learning_rate": 0.0003},
    },
}


def write_blots(folder, study):
    """Dark discs on pink, 320 px wide at the study's scale: simple enough to be learnt in a few steps."""
    centres = [(x, y) for x in (60, 160, 260) for y in (60, 160, 260)]
    discs = shapely.buffer(shapely.points(centres), 28)
    rgb = np.random.default_rng(0).normal((230, 150, 200), 8, (320, 320, 3))
    for index, colour in enumerate([(90, 40, 130), (170, 60, 60)][: len(study.classes)]):
        rgb[rasterise(discs[index :: len(study.classes)], (320, 320))] += np.subtract(colour, (230, 150, 200))
    labels = [Annotation(study.classes[index % len(study.classes)], disc) for index, disc in enumerate(discs)]
    write_pyramid(folder / "blots.tif", rgb.clip(0, 255).astype(np.uint8), study.mpp)
    write_geojson(folder / "blots.geojson", labels)


@pytest.mark.parametrize("name", REDUCED)
def test_the_recipe_trains_exports_and_detects(tmp_path, name):
    study_path = brief_study(tmp_path, name, "paper", **REDUCED[name])
    study, run = load_study(study_path), Run(tmp_path / "run")
    write_blots(tmp_path, study)
    step(1, run.folder, "--study", study_path, "--slides", tmp_path / "blots.tif")
    step(3, run.folder)
    step(4, run.folder)
    losses = pd.read_csv(run.model_dir / "log.csv")["loss"].to_numpy()
    third = len(losses) // 3
    assert losses[-third:].mean() < 0.9 * losses[:third].mean()
    assert load_model(run.model_dir)[1].study.recipe == "paper"
    step(5, run.folder)
    scores = pd.read_csv(run.folder / "evaluation" / "metrics.csv").iloc[-1]
    assert scores["dice" if name == "epithelium" else "average_precision"] > 0.6
