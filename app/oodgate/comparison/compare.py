"""`oodgate.compare`."""

from pathlib import Path

from oodgate.comparison import report
from oodgate.comparison.measures import Comparison, measure
from oodgate.options import CompareOptions, taking


@taking(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Runs two bundles on the same images, and finds where the new one is worse beyond chance."""
    comparison = measure(options)
    if options.json:
        Path(options.json).write_text(report.as_json(comparison))
    if options.report:
        Path(options.report).write_bytes(report.as_html(comparison))
    return comparison
