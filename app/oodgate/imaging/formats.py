"""Telling a file's format by its first bytes, and the refusals that name it."""

import re

from oodgate.errors import Code, RefusalError

# Pillow is only ever offered the decoder that matches, so its other formats are out of reach.
SUPPORTED = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(....){0,12}?avi[fs]",
    "HEIF": rb"....ftyp(he[iv][cxms]|mif1|msf1)",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}
_OTHERS = {
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL image": rb"\0\0\0\x0cJXL |\xff\x0a",
    "a camera raw file": rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0",
    "a video": rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3",
    "a PDF document": rb"%PDF-",
    "a PostScript document": rb"%!PS",
    "a Photoshop document": rb"8BPS",
    "a DICOM file": rb".{128}DICM",
    "an OpenEXR image": rb"\x76\x2f\x31\x01",
    "an icon file": rb"\0\0\x01\0[^\0]\0",
    "a Netpbm image": rb"P[1-7]\s",
    "a QOI image": rb"qoif",
    "a NumPy array": rb"\x93NUMPY",
    "a ZIP archive": rb"PK\x03\x04",
    "a web page": rb"(?i)\s{0,64}<(!doctype )?html",
    "an SVG drawing": rb".{0,512}?<svg",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (n.encode(), s) for n, s in SUPPORTED.items()), re.DOTALL)


def is_image(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None


def format_of(data: bytes) -> str:
    """One of SUPPORTED."""
    if not data:
        raise RefusalError(Code.EMPTY_IMAGE, "The image is empty.")
    match = _SIGNATURE.match(data)
    if match and match.lastgroup:
        return match.lastgroup
    for name, signature in _OTHERS.items():
        if re.match(signature, data, re.DOTALL):
            raise unsupported(name)
    raise RefusalError(Code.UNSUPPORTED_FORMAT, f"Not an image in a supported format ({', '.join(SUPPORTED)}).")


def unsupported(what: str) -> RefusalError:
    return RefusalError(Code.UNSUPPORTED_FORMAT, f"This is {what}, which is not supported. Save it as PNG or JPEG.")


def truncated(kind: str) -> RefusalError:
    return RefusalError(Code.TRUNCATED_IMAGE, f"The {kind} file is truncated: it ends before its image does.")


def damaged(kind: str, detail: object) -> RefusalError:
    return RefusalError(Code.CORRUPT_IMAGE, f"The {kind} data is damaged or cut short: {str(detail)[:200]}")
