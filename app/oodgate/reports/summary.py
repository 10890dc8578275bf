"""What a bundle holds and promises, for `oodgate inspect` and `/info`."""

from typing import Any

import msgspec

from oodgate.bundle.manifest import MEMORY
from oodgate.bundle.reader import Bundle
from oodgate.predictions.judge import Judge


def summarise(bundle: Bundle) -> dict[str, Any]:
    manifest, judge = bundle.manifest, Judge(bundle)
    return {
        "bundle": manifest.id,
        "format_version": manifest.format_version,
        "model": manifest.model.name,
        "weights_sha256": manifest.model.weights_sha256,
        "weights_in_bundle": manifest.model.bundled,
        "hub_commit": manifest.model.hub_commit or None,
        "weights_from": manifest.model.weights or None,
        "pooling": manifest.model.pooling or None,
        "head": manifest.model.head or None,
        "reference": msgspec.to_builtins(manifest.reference),
        "classes": len(manifest.labels),
        "labels": manifest.labels,
        "guessed": list(manifest.model.guessed),
        "preprocessing": msgspec.to_builtins(manifest.preprocessing),
        "precision": manifest.precision,
        "calibrated_with": msgspec.to_builtins(manifest.calibrated_with),
        "samples": msgspec.to_builtins(manifest.samples),
        "detector": manifest.detector,
        "detectors": list(manifest.detectors),
        "teachable": MEMORY in manifest.files,
        "unknown_kinds": manifest.kinds,
        "pca_fusion_is": manifest.detectors.get("pca-fusion", {}).get("chosen", {}).get("method"),
        **msgspec.to_builtins(manifest.promise),
        "error_rate": manifest.error_rate,
        "confident_share": judge.confident_share()[0] if manifest.error_rate else None,
        "probes": {
            kind: {"caught": int(judge.threshold.rejects(scores).sum()), "of": len(scores)}
            for kind, scores in bundle.table.detectors[manifest.detector].probes.items()
        },
        "heat_map": {
            "served": manifest.heat_map.subspace is not None,
            "hits": manifest.heat_map.hits,
            "trials": manifest.heat_map.trials,
            "chance": manifest.heat_map.chance,
        },
    }
