"""Stands in for the person of docs/life-of-a-gate.md: runs the `oodgate` command given, and answers five screens."""

import subprocess
import sys
from pathlib import Path

import httpx

KINDS = {path.read_bytes(): path.parent.name for path in Path("clothing/unknown").glob("*/*")}

with subprocess.Popen(["oodgate", *sys.argv[1:]], stdout=subprocess.PIPE, text=True) as review:
    try:
        root, _, token = review.stdout.readline().strip().partition("?")
        http = httpx.Client(base_url=root, params=token, timeout=60)
        for _ in range(5):
            cards = [card for group in http.post("screen", json=[]).json()["groups"] for card in group]
            kinds = {card["row"]: KINDS.get(Path("sample", card["name"]).read_bytes(), "") for card in cards}
            answers = [{"row": row, "belongs": not kind, "label": kind} for row, kind in kinds.items()]
            http.post("answers", json=answers).raise_for_status()
    finally:
        review.terminate()
