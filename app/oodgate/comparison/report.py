"""A comparison as text for the terminal, as JSON, or as one self-contained HTML file."""

import dataclasses
import json

from oodgate.comparison.measures import Comparison, Measure, Pair
from oodgate.datasets.files import spread
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.reports.thumbnails import Thumbnail, render

_CHANGES_PRINTED, _THUMBNAILS = 10, 120


def as_text(comparison: Comparison) -> str:
    lines = []
    for name, pairs in comparison.sets.items():
        changes = comparison.changes(name)
        decisions = sum(pair.old.decision != pair.new.decision for pair in pairs)
        classes = sum(pair.old.label != pair.new.label for pair in pairs)
        lines.append(f"{name}: of {len(pairs)} images, {decisions} decisions and {classes} classes change")
        lines += [f"  {str(pair.path)!r}: {_change(pair)}" for pair in changes[:_CHANGES_PRINTED]]
        if len(changes) > _CHANGES_PRINTED:
            lines.append(f"  and {len(changes) - _CHANGES_PRINTED} more, which --report and --json have")
    lines.append(f"\n{'In percent':30}{'old':>8}{'new':>8}{'p':>10}")
    lines += [f"{m.name:30}{m.old:8.1f}{m.new:8.1f}{_p(m):>10}  {_remark(m)}".rstrip() for m in comparison.measures]
    return "\n".join([*lines, "", _conclusion(comparison)])


def as_json(comparison: Comparison) -> str:
    def brief(pair: Pair) -> dict[str, object]:
        old, new = (side.model_dump(include={"decision", "label", "ood_score"}) for side in (pair.old, pair.new))
        return {"path": str(pair.path), "old": old, "new": new}

    content = {
        "old": comparison.old.manifest.id,
        "new": comparison.new.manifest.id,
        "worse_at": comparison.worse_at,
        "measures": list(map(dataclasses.asdict, comparison.measures)),
        "changes": {name: list(map(brief, comparison.changes(name))) for name in comparison.sets},
    }
    return json.dumps(content, indent=2) + "\n"


def as_html(comparison: Comparison) -> bytes:
    def thumbnail(pair: Pair) -> Thumbnail:
        pixels = decode(read_image(pair.path), comparison.new.manifest.preprocessing)
        return Thumbnail.of(pixels, str(pair.path), _change(pair), pair.new.ood_score)

    changes = {name: comparison.changes(name) for name in comparison.sets}
    return render(
        "comparison.html",
        comparison=comparison,
        conclusion=_conclusion(comparison),
        rows=[(measure, _p(measure), _remark(measure)) for measure in comparison.measures],
        galleries={name: (len(own), list(map(thumbnail, spread(own, _THUMBNAILS)))) for name, own in changes.items()},
    )


def _change(pair: Pair) -> str:
    return " -> ".join(f"{side.decision} {side.label!r}" for side in (pair.old, pair.new))


def _p(measure: Measure) -> str:
    return f"{min(measure.p_worse, measure.p_better):.2g}"


def _remark(measure: Measure) -> str:
    return f"worse, but {measure.excuse}" if measure.finding == "worse" and measure.excuse else measure.finding


def _conclusion(comparison: Comparison) -> str:
    if comparison.worse_at:
        return f"The new bundle is worse beyond chance at: {', '.join(comparison.worse_at)}."
    return "The new bundle is not worse beyond chance on these images."
