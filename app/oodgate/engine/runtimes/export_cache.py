"""Keeping a classifier's OpenVINO model from one start to the next."""

import contextlib
from typing import Any

from oodgate import cache
from oodgate.model.stored import AnyClassifier
from oodgate.openvino_core import core, save_model

_MODEL = "model.xml"


def cached_export(classifier: AnyClassifier) -> Any:
    """Returns the export from an earlier start if it is intact, and otherwise a new one."""
    key = classifier.export_key
    if folder := cache.intact(key):
        with contextlib.suppress(RuntimeError):  # another process has just evicted it
            return core.read_model(folder / _MODEL)
    from oodgate.engine.runtimes import export  # which imports timm

    model = export.export(classifier)
    cache.store(key, lambda draft: save_model(model, draft / _MODEL))
    return model
