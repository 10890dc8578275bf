"""Stands in for a camera: sends some test and unknown photos to a server, and keeps the rest to measure with.

python examples/a_week_of_traffic.py clothing later http://127.0.0.1:8000
"""

import argparse
import random
import shutil
from pathlib import Path

from oodgate_client import Client

SHARE_SENT = {"test": 0.7, "unknown": 0.25}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="holds test/CLASS and unknown/CLASS")
    parser.add_argument("later", type=Path, help="gets those that are not sent")
    parser.add_argument("url")
    options = parser.parse_args()

    traffic = []
    for part, share in SHARE_SENT.items():
        paths = sorted(options.photos.glob(f"{part}/*/*"))
        random.Random(0).shuffle(paths)
        sent = round(share * len(paths))
        traffic += paths[:sent]
        for path in paths[sent:]:
            copy = options.later / path.relative_to(options.photos)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    with Client(options.url, retries=20) as client:  # the server may still be starting
        replies = client.predict_many(traffic, concurrency=2)
    print(f"Sent {len(replies)} photos, of which {sum(not reply.accepted for reply in replies)} were rejected.")


if __name__ == "__main__":
    main()
