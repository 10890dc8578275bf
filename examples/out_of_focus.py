"""Copies a folder of photos as a camera that has slipped out of focus would take them.

python examples/out_of_focus.py photos blurred
"""

import argparse
from pathlib import Path

from PIL import Image, ImageFilter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    for path in options.photos.glob("*/*/*.jpg"):
        copy = options.out / path.relative_to(options.photos)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as photo:
            photo.filter(ImageFilter.GaussianBlur(photo.width / 100)).save(copy, quality=90)


if __name__ == "__main__":
    main()
