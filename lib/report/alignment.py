"""Pictures by which to judge a registration, in the fixed slide's frame, as JPEG bytes."""

import cv2
import numpy as np

from ..registration.pair import Registration
from ..registration.transform import dense_map, sample
from .overlays import jpeg

SQUARES_PER_SIDE = 10


def alignment_pictures(registration: Registration) -> dict[str, bytes]:
    """An overlay, with the fixed slide in magenta and the moving one in green; and a checkerboard of the two."""
    fixed, moving = registration.fixed_view, registration.moving_view
    in_views = registration.transform.reframed(*(cv2.invertAffineTransform(view.to_l0) for view in (fixed, moving)))
    width, height = fixed.size.tolist()
    at = dense_map(in_views.to_moving, (width, height)) + 0.5  # one pixel of padding, less half for the centres
    moving_density = sample(np.pad(moving.density, 1), at)
    moving_rgb = sample(cv2.copyMakeBorder(moving.rgb, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(255,) * 3), at)

    overlay = cv2.convertScaleAbs(1 - cv2.merge([moving_density, fixed.density, moving_density]), alpha=255)
    rows, columns = (axis * SQUARES_PER_SIDE // max(width, height) for axis in np.indices((height, width), sparse=True))
    checkerboard = cv2.copyTo(moving_rgb, ((rows + columns) % 2).astype(np.uint8), fixed.rgb.copy())
    return {"overlay": jpeg(overlay), "checkerboard": jpeg(checkerboard)}
