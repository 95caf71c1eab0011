"""The XML of slide viewers: ASAP, ImageScope and HALO, and NDP.view."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import shapely

from ..files import write_bytes
from ..rasters import polygons_in
from .shapes import Annotation, object_outline, repaired

HOLE = " (hole)"  # ASAP has no holes: they get a group of this name after their class's


def asap_annotations(root: Element) -> Iterator[Annotation]:
    """The class is the group. A spline counts as the polygon of its control points."""
    shapes, holes = [], defaultdict(list)
    for element in root.iter("Annotation"):
        corners = sorted(element.iter("Coordinate"), key=lambda each: int(each.get("Order", 0)))
        xy, kind, group = _xy(corners), element.get("Type", "").lower(), element.get("PartOfGroup", "None")
        shape = shapely.multipoints(xy) if kind in ("dot", "pointset") else _area(xy, is_closed=kind != "measurement")
        if group.endswith(HOLE):
            holes[group.removesuffix(HOLE), element.get("Name", "")].append(shape)
        else:
            shapes.append(Annotation("" if group == "None" else group, shape, title=element.get("Name", "")))
    for each in shapes:
        own_holes = holes[each.name, each.title]
        yield each._replace(shape_l0=each.shape_l0 - shapely.union_all(own_holes) if own_holes else each.shape_l0)


def write_asap(path: Path, annotations: Iterable[Annotation]) -> None:
    """Outlines in the pixels of the scanner's canvas. A hole has the name of its outline."""
    root, groups = Element("ASAP_Annotations"), {}
    listed = SubElement(root, "Annotations")
    polygons = [(each.name, polygon) for each in annotations for polygon in polygons_in(each.shape_l0)]
    for number, (name, polygon) in enumerate(polygons):
        for index, ring in enumerate(shapely.get_rings(polygon)):
            group = name + HOLE * (index > 0)
            groups[group] = colour = "#0082ff" if index else "#00dc5a"
            element = SubElement(
                listed, "Annotation", Name=f"Annotation {number}", Type="Polygon", PartOfGroup=group, Color=colour
            )
            coordinates = SubElement(element, "Coordinates")
            for order, (x, y) in enumerate(ring.coords[:-1]):
                SubElement(coordinates, "Coordinate", Order=str(order), X=f"{x:.2f}", Y=f"{y:.2f}")
    listed = SubElement(root, "AnnotationGroups")
    for group, colour in groups.items():
        SubElement(SubElement(listed, "Group", Name=group, PartOfGroup="None", Color=colour), "Attributes")
    indent(root)
    write_bytes(path, tostring(root, "utf-8", xml_declaration=True))


def imagescope_annotations(root: Element, is_class: Callable[[str], bool]) -> Iterator[Annotation]:
    """Of ImageScope or HALO. Users put the class on the region, the layer or an attribute of either."""
    for layer in root.iter("Annotation"):
        shapes: list[Annotation] = []
        negatives: list[Annotation] = []
        for region in layer.iter("Region"):
            xy, kind = _xy([*region.iter("Vertex"), *region.iter("V")]), region.get("Type", "").lower()
            if kind in ("1", "2", "rectangle", "ellipse") and len(xy) == 2:
                shape = shapely.multipoints(xy).envelope
                shape = object_outline(shape) if kind in ("2", "ellipse") else shape
            else:
                shape = shapely.multipoints(xy) if kind in ("5", "pin") else _area(xy, kind not in ("3", "4", "ruler"))
            of_layer = [layer.get("Name", ""), *_attribute_texts(layer)]
            of_region = [region.get("Text", ""), *_attribute_texts(region)]
            name = next((each for each in (*of_region, *of_layer) if each and is_class(each)), None)
            name = name or next(filter(None, (*of_layer, *of_region)), "")
            (negatives if region.get("NegativeROA") == "1" else shapes).append(Annotation(name.strip(), shape))
        for each in shapes:
            # An island drawn inside a negative region is not cut away by it.
            holes = [other.shape_l0 for other in negatives if not other.shape_l0.contains(each.shape_l0)]
            yield each._replace(shape_l0=each.shape_l0 - shapely.union_all(holes)) if holes else each


def ndpa_annotations(root: Element) -> Iterator[Annotation]:
    """In nanometres from the centre of the glass slide. The class is the title."""
    for state in root.iter("ndpviewstate"):
        if (element := state.find("annotation")) is None:
            continue
        values = {child.tag: child.text or "" for child in element}
        if points := element.findall("pointlist/point"):
            xy = np.array([[number(point.findtext(axis)) for axis in "xy"] for point in points])
            shape = _area(xy, is_closed=values.get("closed", "1").strip() != "0")
        elif "x1" in values:
            shape = shapely.LineString([[number(values[f"{axis}{end}"]) for axis in "xy"] for end in "12"])
        elif "x" in values:
            shape = shapely.Point(number(values["x"]), number(values["y"]))
            shape = shape.buffer(number(values["radius"])) if "radius" in values else shape
        else:
            shape = shapely.Polygon()
        yield Annotation((state.findtext("title") or "").strip(), shape)


def ndpa_frame(properties: Mapping[str, str], size_px: np.ndarray) -> np.ndarray:
    """The (2, 3) affine from NDP.view's nanometres to an NDPI slide's pixels."""
    px_per_nm = np.array([1e-3 / float(properties[f"openslide.mpp-{axis}"]) for axis in "xy"])
    centre_nm = np.array([float(properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"])
    return np.column_stack([np.diag(px_per_nm), size_px / 2 - centre_nm * px_per_nm])


def number(text: str | None) -> float:
    """Viewers write the decimal mark of the computer's language."""
    if not np.isfinite(value := float((text or "").replace(",", "."))):
        raise ValueError(f"{text} is not a coordinate")
    return value


def _xy(elements: list[Element]) -> np.ndarray:
    return np.reshape([[number(each.get(axis)) for axis in "XY"] for each in elements], (-1, 2))


def _area(xy: np.ndarray, is_closed: bool) -> shapely.Geometry:
    if len(xy) < 2:
        return shapely.multipoints(xy)
    return repaired(shapely.Polygon(xy)) if is_closed and len(xy) > 2 else shapely.LineString(xy)


def _attribute_texts(element: Element) -> list[str]:
    texts = [each.get(key, "") for each in element.findall("Attributes/Attribute") for key in ("Value", "Name")]
    return [text for text in texts if text != "Description"]
