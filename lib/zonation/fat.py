"""Finding fat vacuoles: clear spaces that are round, where sinusoids and tears are long."""

import cv2
import numpy as np

MIN_RADIUS_UM, MAX_RADIUS_UM = 4.0, 40.0
MAX_FAT_MPP = 2.5  # coarser images do not show the walls between vacuoles
RAY_COUNT = 20
REACH = 1.35  # radii. A channel stops half of the rays from its middle within this reach; a vacuole nearly all.
MIN_STOPPED_SHARE = 0.75


def fat_mask(clear: np.ndarray, mpp: float) -> np.ndarray:
    """Of an 8-bit mask of clear pixels, those that are in vacuoles."""
    room = cv2.distanceTransform(clear, cv2.DIST_L2, cv2.DIST_MASK_5)
    is_widest = (room >= cv2.dilate(room, np.ones((5, 5), np.uint8))) & (room >= max(2, MIN_RADIUS_UM / mpp))
    rows, columns = np.unravel_index(np.flatnonzero(is_widest), room.shape)
    radii = room[rows, columns]

    angles = np.linspace(0, 2 * np.pi, RAY_COUNT, endpoint=False)
    is_stopped = np.zeros((len(radii), RAY_COUNT), bool)
    for share in np.linspace(1, REACH, 16):
        ys = np.rint(rows[:, None] + np.outer(radii * share, np.sin(angles))).astype(int).clip(0, len(clear) - 1)
        xs = np.rint(columns[:, None] + np.outer(radii * share, np.cos(angles))).astype(int).clip(0, clear.shape[1] - 1)
        is_stopped |= clear[ys, xs] == 0

    fat = np.zeros_like(clear)
    is_round = (is_stopped.mean(axis=1) >= MIN_STOPPED_SHARE) & (radii <= MAX_RADIUS_UM / mpp)
    for x, y, radius in np.column_stack([columns, rows, radii * REACH + 0.5])[is_round].astype(int).tolist():
        cv2.circle(fat, (x, y), radius, 255, -1)
    return fat & clear
