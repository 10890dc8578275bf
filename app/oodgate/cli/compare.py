"""`oodgate compare`, the step before a rollout."""

import sys
from pathlib import Path

import click

from oodgate.bundle.reader import Bundle
from oodgate.cli import options


@click.command(cls=options.Command)
@click.argument("old", type=options.FOLDER)
@click.argument("new", type=options.FOLDER)
@options.id_images
@options.ood_sets
@options.json_file
@options.report
@options.device
@options.bf16
def compare(
    *,
    bf16: bool,
    old: Path,
    new: Path,
    id_images: Path,
    ood: dict[str, Path],
    json_file: Path | None,
    report: Path | None,
    device: str,
) -> None:
    """Run two bundles on the same images. Exits with 1 if NEW is worse than OLD beyond chance."""
    from oodgate.offline.compare import compare
    from oodgate.offline.compare_report import as_html, as_json, as_text

    comparison = compare(Bundle.open(old), Bundle.open(new), id_images, ood, device=device, bf16=bf16)
    click.echo(as_text(comparison))
    if json_file:
        json_file.write_text(as_json(comparison))
    if report:
        report.write_bytes(as_html(comparison))
    sys.exit(1 if comparison.worse_at else 0)
