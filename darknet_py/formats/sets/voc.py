"""Pascal VOC's XML, one file to a picture."""

import re
import sys
from xml.etree import ElementTree

from darknet_py.common import limits
from darknet_py.common.errors import DarknetError, first_line, quoted
from darknet_py.formats.sets.objects import Annotation, Object
from darknet_py.formats.source import Source

KIND = "a Pascal VOC file"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
DECLARATION = re.compile(rb"<!(ENTITY|ATTLIST)")  # only these make XML grow, or name other files


def read_voc(path: str) -> Annotation:
    root = _parsed(Source(path))
    if root.tag != "annotation":
        raise DarknetError(
            f"{path}: starts with {quoted(root.tag)}, not 'annotation'; export it as Pascal VOC"
        )
    try:
        objects = [_object(element) for element in root.findall("object")]
        size = root.find("size")
        width, height = (0, 0) if size is None else (_side(size, "width"), _side(size, "height"))
    except ValueError as error:
        raise DarknetError(f"{path}: {error}; correct it") from error
    return Annotation(path, width, height, objects)


def _parsed(source: Source) -> ElementTree.Element:
    data = source.content(KIND, limits.CFG_BYTES)
    if DECLARATION.search(data.replace(b"\0", b"")):  # the zeros of UTF-16
        raise DarknetError(f"{source.name}: declares entities or defaults; remove its DOCTYPE")
    try:
        return ElementTree.fromstring(data.lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        if not data.lstrip().startswith((b"<", b"\xef", b"\xff", b"\xfe")):
            source.check(data[:4096], KIND)
        raise DarknetError(
            f"{source.name}: is not valid XML ({first_line(error)}); correct it, and save it as "
            "UTF-8"
        ) from error


def _object(element: ElementTree.Element) -> Object:
    name, box = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"an <object> has no <{'bndbox' if name else 'name'}>")
    text = box.findtext
    texts = text("xmin", ""), text("ymin", ""), text("xmax", ""), text("ymax", "")
    try:
        left, top, right, bottom = map(float, texts)
    except ValueError:
        shown = ", ".join(f"{tag} {quoted(t)}" for tag, t in zip(CORNERS, texts, strict=True))
        raise ValueError(f"a box of {quoted(name)} needs four numbers, not {shown}") from None
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return sys.intern(name), left, top, right, bottom, difficult


def _side(size: ElementTree.Element, tag: str) -> float:
    """The picture itself can tell what is missing."""
    try:
        return float(size.findtext(tag, ""))
    except ValueError:
        return 0
