"""Image classification that knows when not to trust its classifier.

The names here are the public ones. Each is imported at its first use, so `import oodgate` loads no torch.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oodgate.comparison.compare import compare as compare
    from oodgate.comparison.measures import Comparison as Comparison
    from oodgate.errors import OodgateError as OodgateError
    from oodgate.errors import RefusalError as RefusalError
    from oodgate.evaluation.evaluate import Evaluation as Evaluation
    from oodgate.evaluation.evaluate import evaluate as evaluate
    from oodgate.fitting.calibrate import calibrate as calibrate
    from oodgate.fitting.fit import fit as fit
    from oodgate.predictions.replies import ErrorReply as ErrorReply
    from oodgate.predictions.replies import Prediction as Prediction
    from oodgate.reports.description import SavedBundle as SavedBundle
    from oodgate.scoring.gate import Gate as Gate
    from oodgate.teaching.teach import TaughtBundle as TaughtBundle
    from oodgate.teaching.teach import teach as teach
else:
    _MODULES = {
        "compare": "comparison.compare",
        "Comparison": "comparison.measures",
        **dict.fromkeys(["OodgateError", "RefusalError"], "errors"),
        **dict.fromkeys(["Evaluation", "evaluate"], "evaluation.evaluate"),
        "calibrate": "fitting.calibrate",
        "fit": "fitting.fit",
        **dict.fromkeys(["ErrorReply", "Prediction"], "predictions.replies"),
        "SavedBundle": "reports.description",
        "Gate": "scoring.gate",
        **dict.fromkeys(["TaughtBundle", "teach"], "teaching.teach"),
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'oodgate' has no attribute {name!r}")
        return pkgutil.resolve_name(f"oodgate.{_MODULES[name]}:{name}")

    def __dir__() -> list[str]:
        return __all__
