"""What the frozen networks make of a domain's images. It is computed once, and kept on disk."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.open_set.tasks import Domain
from oodgate.bundle.reader import file_hash
from oodgate.datasets.files import spread
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.selection import backend_for_calibrating
from oodgate.fitting.trials import PHOTOS_NEEDED
from oodgate.imaging.decode import Pixels, decode
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.imaging.resizing import resized
from oodgate.model.backbone import Backbone
from oodgate.model.classifier import Classifier
from oodgate.model.reference import Reference
from oodgate.synthetic import harmless, probes

RESNET, CONVNEXT = "resnet18.a1_in1k", "convnext_tiny.fb_in22k_ft_in1k"
CACHE = Path.home() / ".cache/oodgate/open-set"
# What is cached depends on these too.
_SOURCES = [
    *(Path(inspect.getfile(part)) for part in (decode, resized, Preprocessing, Backbone, Reference, harmless, probes)),
    *(Path(__file__).with_name(name) for name in ("encodings.py", "classifiers.py")),
]

# The rows of every array are the domain's images, then every third of them after a harmless change, then the probes.
CHANGED = slice(None, None, 3)
PROBES = slice(-PHOTOS_NEEDED * len(probes.PROBES), None)

Arrays = dict[str, Tensor]


def cached(domain: Domain, recipe: object, compute: Callable[[], Arrays]) -> Arrays:
    files = [(str(file.resolve()), file.stat().st_size) for file in domain.files]
    key = repr((files, recipe, [file_hash(file) for file in _SOURCES]))
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        save_file({name: array.contiguous() for name, array in compute().items()}, path.with_suffix(".draft"))
        path.with_suffix(".draft").replace(path)
    return load_file(path)


def encodings(domain: Domain, model: str) -> Arrays:
    """`pooled` and `stage`. ResNet-18 also gives the `maps` before its last stage."""
    return cached(domain, model, lambda: _encode(domain, Classifier.load(model)))


def reference_features(domain: Domain, name: str | None) -> Tensor:
    """On ResNet-18's crop. With no name, they are those of a bare `--reference`."""

    def compute() -> Arrays:
        classifier = Classifier.load(RESNET)
        classifier.backbone.reference = Reference.load(name, CACHE)
        return {"features": torch.cat([encoded.reference for _, encoded in _batches(domain, classifier)])}

    return cached(domain, ("reference", name), compute)["features"]


def _encode(domain: Domain, classifier: Classifier) -> Arrays:
    backbone, rows = classifier.backbone, []
    for batch, encoded in _batches(domain, classifier):
        rows.append({"pooled": encoded.pooled, "stage": encoded.stage})
        if classifier.record.name == RESNET:
            options = {"indices": [3], "stop_early": True, "intermediates_only": True}
            rows[-1]["maps"] = backbone.network.forward_intermediates(backbone.normalise(batch), **options)[0].half()
    return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}


def _batches(domain: Domain, classifier: Classifier) -> Iterator[tuple[Tensor, Encoded]]:
    runtime = backend_for_calibrating(classifier, Needs(device=CPU)).runtime
    for batch in torch.tensor(np.stack(_pixels(domain, classifier))).split(runtime.batch_size):
        yield batch, runtime.encode(list(batch))


def _pixels(domain: Domain, classifier: Classifier) -> list[Pixels]:
    preprocessing, changes, rng = classifier.preprocessing, list(harmless.CHANGES), np.random.default_rng(0)
    images = {file: decode(file.read_bytes(), preprocessing) for file in domain.files}
    changed = [
        harmless.changed(file.read_bytes(), changes[number % len(changes)], preprocessing)
        for number, file in enumerate(domain.files[CHANGED])
    ]
    made_up = [
        make(images[file], rng) for make in probes.PROBES.values() for file in spread(domain.files, PHOTOS_NEEDED)
    ]
    return [*images.values(), *changed, *made_up]
