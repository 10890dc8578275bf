"""Small pictures with captions, and the self-contained pages that show them."""

import base64
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from oodgate.imaging.decode import Pixels
from oodgate.imaging.encoding import as_jpeg


class Thumbnail(NamedTuple):
    source: str
    name: str
    label: str
    score: float

    @classmethod
    def of(cls, pixels: Pixels, name: str, label: str, score: float) -> "Thumbnail":
        picture = Image.fromarray(pixels)
        picture.thumbnail((160, 160))
        return cls(f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(picture, 80)).decode()}", name, label, score)


def render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("oodgate.offline", "pages"), autoescape=True)
    return templates.get_template(template).render(values).encode(errors="backslashreplace")  # for odd file names
