"""Saving an image as a JPEG in memory."""

import base64
import io

from PIL import Image


def as_jpeg(image: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def as_data_url(image: Image.Image, quality: int) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(image, quality)).decode()}"
