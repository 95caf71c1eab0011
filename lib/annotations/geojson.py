"""GeoJSON as QuPath reads and writes it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely
from shapely.geometry import shape

from ..errors import InputError
from ..files import replacing
from .shapes import Annotation, repaired, stretched


def read_geojson(path: Path, aspect: float = 1.0) -> list[Annotation]:
    """`aspect` is that of the slide's pixels."""
    return stretched(geojson_annotations(load_json(path), path), aspect)


def load_json(path: Path) -> Any:
    """Each GeoJSON feature becomes an annotation as it is read: as lists, its points take ten times the memory."""
    with _as_geojson(path):
        return json.loads(
            path.read_bytes(),
            object_hook=lambda each: (
                _annotation(each) if each.get("geometry") and each.get("type") == "Feature" else each
            ),
        )


def geojson_annotations(document: Any, path: Path) -> list[Annotation]:
    """Of a feature collection, a list of features, one feature or a bare geometry. Outlines come out valid."""
    if isinstance(document, Annotation):
        return [document]
    with _as_geojson(path):
        features = document if isinstance(document, list) else document.get("features", [document])
        return [
            each if isinstance(each, Annotation) else _annotation(each)
            for each in features
            if isinstance(each, Annotation) or each.get("geometry", True)
        ]


@contextmanager
def _as_geojson(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: not GeoJSON as QuPath writes it ({error})") from error


def write_geojson(path: Path, annotations: Iterable[Annotation], aspect: float = 1.0) -> None:
    """A feature at a time, so that a slide's outlines need not all be in memory."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(b'{"type": "FeatureCollection", "features": [')
        for index, annotation in enumerate(annotations):
            file.write(b",\n" * (index > 0) + msgspec.json.encode(_feature(*stretched([annotation], 1 / aspect))))
        file.write(b"]}")


def _feature(annotation: Annotation) -> dict[str, object]:
    # In QuPath, annotations can be moved and deleted, so that users can correct them; detections cannot.
    properties = {"objectType": "annotation", "classification": {"name": annotation.name}}
    properties |= {"name": annotation.title} if annotation.title else {}
    measurements = {} if annotation.score is None else {"measurements": {"score": round(annotation.score, 4)}}
    geometry = msgspec.Raw(shapely.to_geojson(_rounded(annotation.shape_l0)))
    return {"type": "Feature", "geometry": geometry, "properties": properties | measurements}


def _annotation(feature: dict[str, Any]) -> Annotation:
    properties = feature.get("properties") or {}
    name = properties.get("classification") or properties.get("name") or ""
    if isinstance(name, dict):
        name = name.get("name") or ": ".join(name.get("names", []))
    measurements = properties.get("measurements")
    score = measurements.get("score") if isinstance(measurements, dict) else None
    shape_l0, title = _shape(feature.get("geometry", feature)), str(properties.get("name") or "").strip()
    return Annotation(str(name).strip(), shape_l0, None if score is None else float(score), title)


def _shape(geometry: dict[str, Any]) -> shapely.Geometry:
    # HuBMAP's files call some polygons MultiPolygon; the nesting tells which they are.
    if geometry["type"] == "MultiPolygon" and any(
        isinstance(xy[0], int | float) for part in geometry["coordinates"] for xy in part
    ):
        geometry = geometry | {"type": "Polygon"}
    flat = shapely.force_2d(shape(geometry))
    if not np.isfinite(shapely.get_coordinates(flat)).all():
        raise ValueError("a coordinate is not finite")
    return repaired(flat)


def _rounded(geometry: shapely.Geometry) -> shapely.Geometry:
    """To 0.01 px. Plain rounding can make an outline cross itself, and QuPath then refuses the whole file."""
    rounded = shapely.transform(geometry, lambda xy: xy.round(2))
    return rounded if rounded.is_valid else shapely.set_precision(repaired(geometry), 0.01)
