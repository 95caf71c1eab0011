"""One slide's hits and mistakes, as the report shows them."""

from ..boxes import Boxes
from ..opening import open_slide
from ..review import Mistakes
from ..sheet import Entry
from ..study import Study
from .overlays import FALSE_ALARM, HIT, MISS, boxes_picture, gallery
from .page import SlidePictures


def mistake_pictures(entry: Entry, study: Study, hits: Boxes, mistakes: Mistakes) -> SlidePictures:
    (false_alarms, misses), (alarm_titles, miss_titles) = mistakes, mistakes.titles()
    with open_slide(entry, study.mpp / 2) as slide:
        overlay = boxes_picture(slide, {HIT: hits, FALSE_ALARM: false_alarms, MISS: misses})
        galleries = {
            "False alarms, highest score first": gallery(slide, false_alarms, FALSE_ALARM, alarm_titles),
            "Missed labels, lowest score first": gallery(slide, misses, MISS, miss_titles),
        }
    summary = f"{entry.split}: {len(hits)} hit, {len(false_alarms)} false, {len(misses)} missed"
    return SlidePictures(entry.name, summary, overlay, galleries)
