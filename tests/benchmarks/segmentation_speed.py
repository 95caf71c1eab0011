"""Step 04 of the epithelium study, beside the paper's set-up, and its memory on slides of growing size.

    python tests/benchmarks/segmentation_speed.py TRAINED_RUN HE_IMAGE --mpp 0.62 FOLDER

The slides are mosaics of the image. The paper's set-up (a plain U-Net of 64 to 1,024 channels in floats, 512 px patches
at a stride of 128) goes through the same code at the same µm/px, after one step of training: weights do not change
its time. Times are of whole processes, less that of a blank slide.
"""

import argparse
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import shapely
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[2]))

from timing import run_once, script

from lib.annotations.geojson import write_geojson
from lib.annotations.shapes import Annotation
from lib.phantoms.drawing import write_pyramid
from lib.run import Run
from lib.slides import Slide
from lib.study import MaskTiling, UNet


def write_mosaic(path, image, image_mpp, mpp, side_mm):
    with Slide(image, image_mpp) as slide:
        rgb, side_px = slide.overview(mpp)[:-1, :-1], round(side_mm * 1000 / mpp)
    if not side_mm:
        rgb, side_px = np.full((64, 64, 3), 255, np.uint8), 64
    padding = [(0, max(0, side_px - side)) for side in rgb.shape[:2]]
    write_pyramid(path, np.pad(rgb[:side_px, :side_px], [*padding, (0, 0)], "symmetric"), mpp, "jpeg")


def papers_model(folder, study, slide):
    study = replace(
        study,
        network=UNet("plain", "", 64, int8=False),
        tiling=MaskTiling(512 * study.mpp, 384 * study.mpp, views=1),
        training=replace(study.training, max_steps=1, batch_size=1),
    )
    (folder / "paper.toml").write_bytes(msgspec.toml.encode(study))
    write_geojson(slide.with_suffix(".geojson"), [Annotation(study.classes[0], shapely.Point(200, 200).buffer(99))])
    run_once(script(1, folder / "paper", "--study", folder / "paper.toml", "--slides", slide))
    run_once(script(3, folder / "paper"))
    return folder / "paper"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("run", "image", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--mpp", type=float, required=True)
    args = parser.parse_args()
    study = Run(args.run).study()
    slides = {side_mm: args.folder / f"{side_mm}mm.tif" for side_mm in (0, 1, 5, 16)}
    with ProcessPoolExecutor(1) as apart:  # a process's peak memory starts at its parent's
        for side_mm, path in slides.items():
            apart.submit(write_mosaic, path, args.image, args.mpp, study.mpp, side_mm).result()

    def detect(model, side_mm):
        shutil.rmtree(args.folder / "run", ignore_errors=True)
        return run_once(script(4, args.folder / "run", "--model", model, "--slides", slides[side_mm]))

    paper = papers_model(args.folder, study, slides[1])
    papers_rate = detect(paper, 1)[0] - detect(paper, 0)[0]
    print(f"the paper's set-up, 1 mm²: {papers_rate:.1f} s per mm²")
    start_up = detect(args.run, 0)[0]
    for side_mm in (1, 5, 16):
        seconds, peak_mb = detect(args.run, side_mm)
        rate = (seconds - start_up) / side_mm**2
        print(f"{side_mm**2} mm²: {seconds:.1f} s, {peak_mb:.0f} MB; {rate:.3f} s per mm², {papers_rate / rate:.0f} x")


if __name__ == "__main__":
    main()
