"""`oodgate.evaluate`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oodgate.evaluation import report
from oodgate.evaluation.measurements import measure
from oodgate.evaluation.text import as_text
from oodgate.options import EvaluateOptions, taking
from oodgate_detectors.quality import Estimate


@dataclass(frozen=True)
class Evaluation:
    """How the serving detector did at the bundle's threshold, in percent. It prints as the command does."""

    false_alarms: Estimate
    caught: dict[str, Estimate]  # for each OOD set
    auroc: dict[str, Estimate]
    warnings: list[str]
    figures: dict[str, Any] = field(repr=False)  # all that `--json` writes
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@taking(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Measures how well each of a bundle's detectors tells in-distribution images from others."""
    measured = measure(options)
    figures = report.all_figures(measured)
    if options.json:
        Path(options.json).write_text(json.dumps(figures, indent=2) + "\n")
    if options.report:
        Path(options.report).write_bytes(report.as_html(measured, figures))
    serving = figures["detector"]
    sets = figures["detectors"][serving].items()
    caught, auroc = ({name: _estimate(row, key) for name, row in sets} for key in ("caught", "auroc"))
    false_alarms = _estimate(figures["at_threshold"][serving], "false_alarms")
    return Evaluation(false_alarms, caught, auroc, figures["warnings"], figures, as_text(measured, figures))


def _estimate(row: dict[str, Any], name: str) -> Estimate:
    return Estimate(row[name], *row[f"{name}_ci"])
