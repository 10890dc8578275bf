"""`oodgate check`, which tells an operator whether a machine is fit to serve a bundle."""

from pathlib import Path

import click

from oodgate.bundle.reader import Bundle
from oodgate.cli import options


@click.command(cls=options.Command)
@options.bundle
@options.device
@options.bf16
@click.option("--images", type=options.IMAGES, help="Images like your traffic, instead of the packaged check pictures.")
def check(*, bundle: Path, device: str, bf16: bool, images: Path | None) -> None:
    """Say whether this machine is fit to serve a bundle. Exits with 1 if it is not."""
    from oodgate.offline.machine_check import findings

    for title, text in findings(Bundle.open(bundle), device, images, bf16=bf16):
        click.echo(f"{title:15}{text}")
    click.echo("This machine is fit to serve this bundle.")
