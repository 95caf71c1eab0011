"""Scoring registrations by landmarks, as the ANHIR challenge does (Borovec et al. 2020)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..affine import scaling
from .store import Pair
from .transform import Transform

SCORE_COLUMNS = ["landmarks", "median_tre_um", "mean_tre_um", "max_tre_um", "median_rtre", "mean_rtre", "max_rtre"]
SCORE_COLUMNS += ["initial_median_rtre", "robustness"]


def landmark_scores(
    transform: Transform, fixed_xy: np.ndarray, moving_xy: np.ndarray, fixed_size: tuple[int, int], fixed_mpp: float
) -> dict[str, float]:
    """The error (TRE) of each moving landmark, carried to the fixed slide; rTRE is that over the slide's diagonal.

    Robustness is the share of landmarks that end nearer than they began. Rows without a partner are left out.
    """
    count = min(len(fixed_xy), len(moving_xy))
    errors = np.linalg.norm(transform.to_fixed(moving_xy[:count]) - fixed_xy[:count], axis=1)
    initial_errors = np.linalg.norm(moving_xy[:count] - fixed_xy[:count], axis=1)
    summary, diagonal = np.array([np.median(errors), errors.mean(), errors.max()]), np.hypot(*fixed_size)
    values = [count, *(summary * fixed_mpp).round(3), *(summary / diagonal).round(6)]
    values += [round(np.median(initial_errors) / diagonal, 6), round(np.mean(errors < initial_errors), 4)]
    return dict(zip(SCORE_COLUMNS, values, strict=True))


def registration_table(pairs: Sequence[Pair]) -> pd.DataFrame:
    """A row for each pair. A failed pair is scored as it lay at the start, so that it cannot drop out of a mean."""
    rows = []
    for pair in pairs:
        row: dict[str, object] = {"fixed": pair.fixed.name, "moving": pair.moving.name, "status": pair.status()}
        row["core"] = pair.core_name
        if record := pair.current_record():
            row |= {"method": record.quality.method, "quality": record.quality.score}
            if (landmarks := pair.points("landmarks")) and pair.fixed.mpp:
                transform = Transform(scaling(1)) if record.quality.status == "failed" else pair.transform()
                row |= landmark_scores(transform, *landmarks, record.fixed_size_l0, pair.fixed.mpp)
        rows.append(row)
    table = pd.DataFrame(rows, columns=["fixed", "moving", "status", "method", "quality", *SCORE_COLUMNS, "core"])
    return table.fillna({"method": ""}).astype({"landmarks": "Int64", "quality": float})
