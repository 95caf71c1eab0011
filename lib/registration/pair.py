"""Registering one pair of slides, from the first guess to the verdict."""

from dataclasses import dataclass
from typing import Literal

import cv2
import msgspec
import numpy as np

from ..affine import apply_affine
from ..parallel import TilePool
from ..slides import Slide
from ..stains import Stains
from .guides import transform_through
from .transform import Transform
from .views import View
from .whole_tissue import deform, find_starts

MIN_QUALITY = 2.7  # unrelated sections score 0 to 2, and seldom up to 2.5
MIN_CLOSE_QUALITY = 6  # of a re-stain or a close neighbour; distant sections pass with less
MAX_NUCLEI_MPP = 1.05  # coarser slides do not resolve nuclei
MAX_GUIDE_DRIFT = 0.02  # of the section's size


class Quality(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`guided` means that the images could not confirm the result, which rests on the user's guides alone."""

    status: Literal["ok", "guided", "failed"]
    score: float
    method: Literal["whole tissue", "nuclei", "guides"]
    nucleus_pairs: int | None = None
    nucleus_paired_share: float | None = None
    nucleus_residual_um: float | None = None
    stains: list[str] = []

    def is_close(self) -> bool:
        return self.status != "failed" and (self.method != "whole tissue" or self.score >= MIN_CLOSE_QUALITY)


@dataclass(frozen=True)
class Registration:
    transform: Transform
    quality: Quality
    fixed_view: View
    moving_view: View
    unrefined: Transform  # by the whole tissue alone


def register_pair(
    fixed: Slide,
    moving: Slide,
    guides_l0: tuple[np.ndarray, np.ndarray] | None = None,
    stains: tuple[Stains | None, Stains | None] = (None, None),
) -> Registration:
    """`guides_l0` are a few points of the fixed slide and the same points of the moving one, to start from."""
    with TilePool() as pool:
        fixed_view, moving_view = pool.map(View.of, (fixed, moving))
        frames = fixed_view.to_l0, moving_view.to_l0

        # The whole tissue: a start, an affine fit, a smooth deformation.
        if guides_l0 is None:
            starts = find_starts(fixed_view, moving_view, pool)
        else:
            guides = [apply_affine(cv2.invertAffineTransform(f), xy) for f, xy in zip(frames, guides_l0, strict=True)]
            starts = [transform_through(guides[0], guides[1], fixed_view.size)]
        transform, score = deform(fixed_view, moving_view, starts, pool)
        quality = Quality(
            status="ok" if score >= MIN_QUALITY else "failed", score=round(score, 2), method="whole tissue"
        )
        if guides_l0 is not None:
            drift = np.linalg.norm(transform.to_fixed(guides[1]) - guides[0], axis=1).mean() / max(fixed_view.size)
            if quality.status == "failed" or drift > MAX_GUIDE_DRIFT:
                transform, quality = starts[0], Quality(status="guided", score=0.0, method="guides")
        transform = unrefined = transform.reframed(*frames)

        # The nuclei, if the slides are fine enough and prove to be one section.
        if max(fixed.mpp, moving.mpp) <= MAX_NUCLEI_MPP and quality.status != "failed":
            from .nuclei import refine_by_nuclei  # SciPy takes as long to load as a small pair does to register

            if refined := refine_by_nuclei((fixed, moving), (fixed_view, moving_view), transform, stains, pool):
                transform = refined.transform
                quality = msgspec.structs.replace(
                    quality,
                    status="ok",
                    method="nuclei",
                    nucleus_pairs=refined.pair_count,
                    nucleus_paired_share=round(refined.paired_share, 3),
                    nucleus_residual_um=round(refined.residual_um, 3),
                    stains=[str(each) for each in refined.stains],
                )
    return Registration(transform, quality, fixed_view, moving_view, unrefined)
