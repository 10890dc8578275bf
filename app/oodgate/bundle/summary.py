"""What a bundle holds and promises, for `oodgate inspect` and `/info`."""

from typing import Any

import msgspec
import numpy as np

from oodgate.bundle.manifest import DOUBT
from oodgate.bundle.reader import Bundle
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE
from oodgate_detectors.quality import Estimate, auroc_estimate


def probe_auroc(bundle: Bundle, detector: str) -> Estimate:
    probes = np.concatenate(list(bundle.probe_scores(detector).values()))
    return auroc_estimate(np.array(bundle.calibration(detector).scores), probes)


def confident_share(bundle: Bundle) -> float | None:
    """Of the calibration images that are no repeats of fit images."""
    manifest = bundle.manifest
    if manifest.error_rate is None:
        return None
    bound = bundle.labelled_answers(manifest.promise.threshold).bound(manifest.error_rate)
    if bound is None:
        return 0
    scores, doubts = (bundle.table[f"{name}/scores"].astype(float) for name in (manifest.detector, DOUBT))
    confident = (scores < manifest.promise.threshold) & (doubts < bound.cut)
    return float(confident[bundle.calibration_images().group != REPEATS_A_FIT_IMAGE].mean())


def summarise(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    threshold = np.float64(manifest.promise.threshold)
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
        "preprocessing": msgspec.to_builtins(manifest.preprocessing),
        "precision": manifest.precision,
        "calibrated_with": msgspec.to_builtins(manifest.calibrated_with),
        "samples": msgspec.to_builtins(manifest.samples),
        "detector": manifest.detector,
        "detectors": list(manifest.detectors),
        "pca_fusion_is": manifest.detectors.get("pca-fusion", {}).get("chosen", {}).get("method"),
        **msgspec.to_builtins(manifest.promise),
        "error_rate": manifest.error_rate,
        "confident_share": confident_share(bundle),
        "probes": {
            kind: {"caught": int((scores >= threshold).sum()), "of": len(scores)}
            for kind, scores in bundle.probe_scores(manifest.detector).items()
        },
        "heat_map": {
            "served": manifest.heat_map.subspace is not None,
            "hits": manifest.heat_map.hits,
            "trials": manifest.heat_map.trials,
            "chance": manifest.heat_map.chance,
        },
    }
