"""Which commit of a model on the Hugging Face hub to load, and from where."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import timm
from huggingface_hub import constants, snapshot_download
from huggingface_hub.file_download import repo_folder_name
from timm.models import parse_model_name

PREFIX = "hf-hub:"


def repository_of(name: str) -> str:
    """With `@` and a revision if the name has one. Empty for a model that is not on the hub."""
    source, own_name = parse_model_name(name)
    if source:
        return own_name if source == "hf-hub" else ""
    config = timm.get_pretrained_cfg(name)
    return (config and config.hf_hub_id) or ""


def commit_just_loaded(name: str) -> str:
    """As REPOSITORY@COMMIT, or empty."""
    repository, _, revision = repository_of(name).partition("@")
    if not repository:
        return ""
    try:
        snapshot = snapshot_download(repository, revision=revision or None, local_files_only=True, allow_patterns=[])
    except OSError:  # timm took the weights from torch's older cache
        return ""
    return f"{repository}@{Path(snapshot).name}"


def places_to_try(name: str, recorded: str) -> Iterator[tuple[str, bool]]:
    """Each REPOSITORY@REVISION that may hold a bundle's weights, and whether it may be downloaded.

    A restart must not wait for the hub, so the cache comes first. Format 1 recorded no commit, and mirrors may have
    only the main branch.
    """
    usual = repository_of(name)
    repository = (recorded or usual).partition("@")[0]
    snapshots = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"), "snapshots")
    cached = [f"{repository}@{folder.name}" for folder in sorted(snapshots.glob("*"))]
    for place in sorted(cached, key=lambda place: place != recorded):
        yield place, False
    for place in dict.fromkeys([recorded or usual, usual]):
        yield place, True


@contextlib.contextmanager
def downloads(*, allowed: bool) -> Iterator[None]:
    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = before or not allowed
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
