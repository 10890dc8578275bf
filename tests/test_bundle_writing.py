"""Writing a bundle while other things happen: another writer, a kill, a full disk."""

import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import TINY_BUNDLE, in_process_oodgate, oodgate
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import drafting

KILLED_AT_A_RENAME = """
import itertools, os, sys
from pathlib import Path
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import drafting

rename, count = Path.rename, itertools.count()
Path.rename = lambda *paths: os.kill(os.getpid(), 9) if next(count) == int(sys.argv[3]) else rename(*paths)
with drafting(Path(sys.argv[2]), force=True) as draft:
    Bundle.open(Path(sys.argv[1])).copy_to(draft)
"""


@pytest.fixture
def out(tmp_path):
    return Path(shutil.copytree(TINY_BUNDLE, tmp_path / "out"))


def calibrate_into(out):
    return "calibrate", "--bundle", TINY_BUNDLE, "--false-alarm-rate", 0.2, "--out", out, "--force"


def test_a_second_writer_is_refused_while_the_first_is_at_work(out):
    with drafting(out, force=True) as draft:
        Bundle.open(TINY_BUNDLE).copy_to(draft)
        assert "Another command is writing" in in_process_oodgate(*calibrate_into(out), ok=False).output
    assert Bundle.open(out).manifest.id == Bundle.open(TINY_BUNDLE).manifest.id


@pytest.mark.parametrize("renames", range(10))
def test_the_next_writer_puts_back_a_bundle_whose_swap_was_killed(out, renames):
    other = TINY_BUNDLE.parent.parent / "2-full/bundle"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, other, out, str(renames)])
    assert killed.returncode == -signal.SIGKILL
    assert "--force" in in_process_oodgate(*calibrate_into(out)[:-1], ok=False).output
    assert Bundle.open(out).manifest.id == Bundle.open(TINY_BUNDLE).manifest.id
    assert list(out.glob(".*")) == []


def test_a_full_disk_gives_a_message_and_leaves_the_old_bundle(out):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "File too large" in oodgate(*calibrate_into(out), ok=False, preexec_fn=fill_the_disk).stderr
    assert Bundle.open(out).manifest.id == Bundle.open(TINY_BUNDLE).manifest.id
    assert list(out.glob(".*")) == []
