"""A bundle in words, as `fit`, `calibrate` and `inspect` print it."""

from dataclasses import dataclass, field
from pathlib import Path

from oodgate.bundle.manifest import Manifest, ModelRecord
from oodgate.bundle.reader import Bundle
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.reports.summary import summarise


@dataclass(frozen=True)
class SavedBundle:
    """A bundle on disk. It can be given wherever a bundle's path is taken, and prints as `oodgate inspect` does."""

    path: Path
    id: str
    detector: str
    threshold: float
    false_alarm_rate: float
    error_rate: float | None
    description: dict[str, str] = field(repr=False)  # lines by their titles

    @classmethod
    def of(cls, bundle: Bundle) -> SavedBundle:
        manifest, promise = bundle.manifest, bundle.manifest.promise
        promises = promise.threshold, promise.false_alarm_rate, manifest.error_rate
        return cls(bundle.path, manifest.id, manifest.detector, *promises, _describe(bundle))

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return "\n".join(f"{title:15}{text}" for title, text in self.description.items())


def _describe(bundle: Bundle) -> dict[str, str]:
    manifest, facts = bundle.manifest, summarise(bundle)
    model, promise, samples, heat = manifest.model, manifest.promise, manifest.samples, manifest.heat_map
    lines = {
        "Bundle": f"{manifest.id} (format {manifest.format_version})",
        "Model": f"{model.name}, {manifest.precision}" + (f", {model.pooling} pooling" if model.pooling else ""),
        "Head": model.head,
        "Classes": f"{len(manifest.labels)}: {', '.join(map(repr, manifest.labels[:5]))}"
        + (" and more" if len(manifest.labels) > 5 else ""),
        "Weights": _weights(model),
        "Reference": _reference(manifest.reference) if manifest.reference else "",
        "Input": _geometry(manifest.preprocessing),
        "Pixels": _scaling(manifest.preprocessing),
        "Guessed": _guessed(model),
        "Images": f"{samples.fit} fit, {samples.calibration} calibration, {samples.outliers} outliers",
        "Taught": _taught(manifest),
        "Calibrated": f"with {manifest.calibrated_with or 'an earlier release'}",
        "Accuracy": _accuracy(bundle),
        "Detector": manifest.detector,
        "Threshold": f"{promise.threshold:.6g} (k = {promise.k} of n = {promise.n})",
        "Promise": f"at most {100 * promise.false_alarm_rate:g}% false alarms, "
        f"with {promise.confidence:.0%} confidence",
        "Errors": _errors(manifest.error_rate, facts["confident_share"]) if manifest.error_rate else "",
        "Probes caught": ", ".join(f"{kind} {p['caught']}/{p['of']}" for kind, p in facts["probes"].items()),
        "Heat map": ("served" if heat.subspace else "left out")
        + f": it found {heat.hits} of {heat.trials} pasted patches, where chance is {heat.chance:.0%}",
        "Holds": ", ".join(manifest.detectors).replace("pca-fusion", f"pca-fusion (as {facts['pca_fusion_is']})"),
    }
    return {title: text for title, text in lines.items() if text}


def _guessed(model: ModelRecord) -> str:
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in model.guessed)
    return flags and f"{flags}: these are only the usual ones. Give any that your training set otherwise"


def _taught(manifest: Manifest) -> str:
    if not manifest.samples.taught:
        return ""
    kinds = f", which name {', '.join(map(repr, manifest.kinds[:10]))}" if manifest.kinds else ""
    return f"{manifest.samples.taught} answers{kinds}" + (" and more" if len(manifest.kinds) > 10 else "")


def _reference(record: ModelRecord) -> str:
    return f"{record.name}{f' at {record.side} pixels' if record.side else ''}, {_weights(record)}"


def _weights(model: ModelRecord) -> str:
    origin = f", from the checkpoint's {model.weights}" if model.weights else ""
    origin += f", commit {model.hub_commit}" if model.hub_commit else ""
    return f"sha256 {model.weights_sha256}, {'in the bundle' if model.bundled else 'from the hub'}{origin}"


def _errors(rate: float, confident: float) -> str:
    return (
        f"at most {100 * rate:g}% of confident answers on known classes are wrong, with the same confidence. "
        f"{confident:.0%} of the calibration images are confident"
    )


def _geometry(own: Preprocessing) -> str:
    width, height = own.scaled_size
    resize = {"center": "to cover", "squash": "to exactly", "border": "to fit in"}[own.crop_mode]
    return (
        f"{own.width}x{own.height} (width x height), {own.interpolation}, {own.crop_mode} crop of {own.crop_pct:g} "
        f"after a resize {resize} {width}x{height}"
    )


def _scaling(own: Preprocessing) -> str:
    mean, std = (" ".join(f"{value:g}" for value in values) for values in (own.mean, own.std))
    return f"{own.channel_order.upper()}, mean {mean}, std {std}" + (
        f", {own.bit_depth}-bit data in 16-bit files" if own.bit_depth else ""
    )


def _accuracy(bundle: Bundle) -> str:
    images = bundle.table.answers
    if images is None:
        return (
            "not known, since format 1 kept no record of each image. Calibrate it again with `calibrate --images DIR`"
        )
    labelled = (images.label >= 0) & (bundle.table.groups >= 0)
    if not labelled.any():
        return "not known, since the calibration images have no labels"
    accuracy = (images.predicted == images.label)[labelled].mean()
    return f"{accuracy:.1%} on {labelled.sum()} labelled calibration images, which are held out"
