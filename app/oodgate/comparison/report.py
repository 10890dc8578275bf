"""A comparison as text for the terminal, as JSON, or as one self-contained HTML file."""

import dataclasses
import json

from oodgate.comparison.measures import CAUGHT, Comparison, Measure, Pair
from oodgate.datasets.answers_file import absolute
from oodgate.datasets.files import spread
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.reports.thumbnails import Thumbnail, render

_CHANGES_PRINTED, _THUMBNAILS, _CLASSES_NAMED = 10, 120, 20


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
    old, new = _names(comparison)
    width = max(6, len(old), len(new)) + 2
    lines.append(f"\n{'In percent':30}{old:>{width}}{new:>{width}}{'p':>10}")
    for m in comparison.measures:
        lines.append(f"{m.name:30}{m.old:{width}.1f}{m.new:{width}.1f}{_p(m):>10}  {_remark(m)}".rstrip())
    return "\n".join([*lines, "", *_notes(comparison), _trade(comparison), _conclusion(comparison)])


def as_json(comparison: Comparison) -> str:
    def brief(pair: Pair) -> dict[str, object]:
        old, new = (side.model_dump(include={"decision", "label", "ood_score"}) for side in (pair.old, pair.new))
        return {"path": str(pair.path), "old": old, "new": new}

    content = {
        "old": comparison.old.manifest.id,
        "new": comparison.new.manifest.id,
        "worse_at": comparison.worse_at,
        "wrong_when_accepted": comparison.wrong_when_accepted,
        "notes": _notes(comparison),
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
        names=_names(comparison),
        conclusion=_conclusion(comparison),
        sentences=[_trade(comparison), *_notes(comparison)],
        rows=[(measure, _p(measure), _remark(measure)) for measure in comparison.measures],
        galleries={name: (len(own), list(map(thumbnail, spread(own, _THUMBNAILS)))) for name, own in changes.items()},
    )


def _change(pair: Pair) -> str:
    return " -> ".join(f"{side.decision} {side.label!r}" for side in (pair.old, pair.new))


def _p(measure: Measure) -> str:
    return f"{min(measure.p_worse, measure.p_better):.2g}"


def _remark(measure: Measure) -> str:
    if measure.floor is not None:
        return f"{measure.finding} ({'under' if measure.fails else 'meets'} your {measure.floor:g})".lstrip()
    return f"worse, but {measure.excuse}" if measure.finding == "worse" and measure.excuse else measure.finding


def _names(comparison: Comparison) -> tuple[str, str]:
    """Returns the folders' names, or their paths if the names are the same."""
    paths = comparison.old.path, comparison.new.path
    old, new = (absolute(path).name for path in paths)
    return (old, new) if old != new else (str(paths[0]), str(paths[1]))


def _trade(comparison: Comparison) -> str:
    (old, new), alarms = _names(comparison), comparison.measures[0]
    parts = [
        f"catches {m.new:.1f}% of {m.name.removeprefix(CAUGHT)} in place of {m.old:.1f}%"
        for m in comparison.measures
        if m.name.startswith(CAUGHT)
    ]
    parts.append(f"rejects {alarms.new:.1f}% of known images in place of {alarms.old:.1f}%")
    if wrong := comparison.wrong_when_accepted:
        parts.append(f"is wrong on {wrong[1]:.1f}% of those that it accepts in place of {wrong[0]:.1f}%")
    return f"Against {old}, {new} {', '.join(parts[:-1])}{', and ' if parts[:-1] else ''}{parts[-1]}."


def _notes(comparison: Comparison) -> list[str]:
    """Says how the promises and the classes differ."""
    old, new, notes = comparison.old.manifest, comparison.new.manifest, []
    promises = {
        "false alarms": (old.promise.false_alarm_rate, new.promise.false_alarm_rate),
        "errors": (old.error_rate, new.error_rate),
    }
    for subject, rates in promises.items():
        if rates[0] != rates[1]:
            before, after = (f"{100 * rate:g}%" if rate else "none" for rate in rates)
            notes.append(f"The promise on {subject} goes from {before} to {after}.")
    for change, own, others in ("added", new.labels, old.labels), ("removed", old.labels, new.labels):
        if names := sorted(set(own) - set(others)):
            more = f" and {len(names) - _CLASSES_NAMED} more" if len(names) > _CLASSES_NAMED else ""
            notes.append(f"Classes {change}: {', '.join(map(repr, names[:_CLASSES_NAMED]))}{more}.")
    if {name for _, name in set(enumerate(new.labels)) - set(enumerate(old.labels))} & set(old.labels):
        notes.append("Some classes have another class_index.")
    return notes


def _conclusion(comparison: Comparison) -> str:
    _, new = _names(comparison)
    if comparison.worse_at:
        return f"{new} is worse at: {', '.join(comparison.worse_at)}."
    if any(measure.finding == "worse" for measure in comparison.measures):
        return f"{new} passes: it is worse only in ways that are allowed."
    return f"{new} is not worse beyond chance on these images."
