"""Small pictures with captions, and the self-contained pages that show them."""

from typing import Any, NamedTuple

import jinja2
from PIL import Image

from oodgate.imaging.decode import Pixels
from oodgate.imaging.encoding import as_data_url


class Thumbnail(NamedTuple):
    source: str
    name: str
    label: str
    score: float

    @classmethod
    def of(cls, pixels: Pixels, name: str, label: str, score: float) -> Thumbnail:
        picture = Image.fromarray(pixels)
        picture.thumbnail((160, 160))
        return cls(as_data_url(picture, quality=80), name, label, score)


def render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("oodgate.reports", "pages"), autoescape=True)
    return templates.get_template(template).render(values).encode(errors="backslashreplace")  # for odd file names
