"""A bundle's classifier, whose network is built only if it is needed. That and importing timm are half of a start."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors.torch import load, save

from oodgate import cache
from oodgate.bundle.reader import Bundle
from oodgate.model.keys import bundle_key
from oodgate_detectors.features import Head

if TYPE_CHECKING:
    from oodgate.model.backbone import Backbone
    from oodgate.model.classifier import Classifier

type AnyClassifier = Classifier | StoredClassifier

_HEAD, _EXPORT_KEY = "head.safetensors", "export"


class StoredClassifier:
    """Where the network has been built before, the cache has its last layer and the name of its export."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.record, self.preprocessing = bundle, bundle.manifest.model, bundle.manifest.preprocessing
        key = bundle_key(bundle.manifest)
        if folder := cache.intact(key):
            self.head = Head(**load((folder / _HEAD).read_bytes()))
            self.export_key = (folder / _EXPORT_KEY).read_text()
        else:
            self.head, self.export_key = self._built.head, self._built.export_key
            cache.store(key, self._write_notes)

    @property
    def backbone(self) -> Backbone:
        return self._built.backbone

    @cached_property
    def _built(self) -> Classifier:
        from oodgate.model.classifier import Classifier

        return Classifier.from_bundle(self._bundle)

    def _write_notes(self, folder: Path) -> None:
        (folder / _HEAD).write_bytes(save({"weight": self.head.weight.contiguous(), "bias": self.head.bias}))
        (folder / _EXPORT_KEY).write_text(self.export_key)
