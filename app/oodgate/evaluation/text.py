"""An evaluation in words, with the figure that matters first."""

from collections.abc import Iterator
from typing import Any

from oodgate.evaluation.error_figures import error_figures
from oodgate.evaluation.measurements import Measurements


def as_text(measured: Measurements, figures: dict[str, Any]) -> str:
    """`figures` are those of the JSON."""
    paragraphs = [
        list(_at_the_threshold(measured, figures)),
        list(_other_rates(figures)),
        [f"Next step: {figures['next_step']}"],
        [f"Warning: {warning}" for warning in figures["warnings"]],
        [*error_sentences(measured), alert_sentence(figures)],
        list(_extras(measured, figures)),
        ["--report and --json have the bundle's other detectors, and the false alarms of each class."],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def error_sentences(measured: Measurements) -> list[str]:
    accuracy, sentences = measured.figures.get("accuracy"), []
    if accuracy is not None:
        sentences.append(f"Of the labelled images, {accuracy:.1f}% get the right class.")
    for kind, row in error_figures(measured).items():
        sentence = f"{row['coverage']:.1f}% of them are {kind}, and {row.get('wrong', 0):.1f}% of those are wrong."
        if "total_wrong" in row:
            share = f"{measured.unknown_share:.0%}"
            sentence += f" If {share} of traffic were like your OOD images, {row['total_wrong']:.1f}% would be."
        sentences.append(sentence)
    return sentences


def alert_sentence(figures: dict[str, Any]) -> str:
    share, requests = figures["alert"]["share_noticed"], f"{figures['alert']['requests']:,} requests"
    if share is None:
        return f"The alert would not notice OOD images like these in {requests}, even if all were."
    return f"The alert would usually notice OOD images like these once they are {share:.0f}% of {requests}."


def _at_the_threshold(measured: Measurements, figures: dict[str, Any]) -> Iterator[str]:
    serving = figures["detector"]
    for name in measured.leading_sets:
        yield (
            f"Caught: {_with_interval(figures['detectors'][serving][name], 'caught')} of "
            f"{figures['images']['ood'][name]} images of {name!r}, by {serving} at the threshold that ships."
        )
    yield (
        f"False alarms: {_with_interval(figures['at_threshold'][serving], 'false_alarms')} of "
        f"{figures['images']['id']} known images. It promises at most {figures['promised_false_alarms']:g}%."
    )


def _other_rates(figures: dict[str, Any]) -> Iterator[str]:
    yield "Promise   False alarms   Caught"
    for row in figures["by_promised_rate"]:
        ships = "   ships" if row["promised"] == figures["promised_false_alarms"] else ""
        yield f"{row['promised']:6g}%{row['false_alarms']:14.1f}%{row['caught']:8.1f}%{ships}"


def _extras(measured: Measurements, figures: dict[str, Any]) -> Iterator[str]:
    """Yields what `--corruptions` and `--odin` add."""
    serving = figures["detectors"][figures["detector"]]
    for name in (name for name in serving if name not in measured.leading_sets):
        yield f"{name}: {serving[name]['caught']:.1f}% caught"
    for change, row in figures["harmless_changes"].items():
        moved = f"scores move by {row['deviations_moved']:.2f} deviations"
        yield f"{change}: {row['false_alarms']:.1f}% false alarms, and {moved}"
    for name in measured.leading_sets if "odin" in figures["detectors"] else ():
        own, odin = serving[name]["auroc"], figures["detectors"]["odin"][name]["auroc"]
        yield f"AUROC on {name!r}: {odin:.1f} for odin, and {own:.1f} for {figures['detector']}"


def _with_interval(row: dict[str, Any], key: str) -> str:
    return "{:.1f}% ({:.0f} to {:.0f})".format(row[key], *row[f"{key}_ci"])
