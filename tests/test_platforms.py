import platform

import pytest

from oodgate.platforms import stop_if_unsupported


def pretend(monkeypatch, system="Linux", machine="x86_64", libc=("glibc", "2.28"), python="3.14"):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "libc_ver", lambda: libc)
    monkeypatch.setattr(platform, "python_version_tuple", lambda: (*python.split("."), "0"))


@pytest.mark.parametrize(
    ("works", "fails", "message"),
    [
        ({}, {"system": "Darwin", "machine": "arm64"}, "runs on Linux.*Docker"),
        ({}, {"machine": "armv7l"}, "x86_64 and aarch64"),
        ({}, {"libc": ("glibc", "2.17")}, "glibc 2.28 or later"),
        ({}, {"libc": ("", "")}, "another C library"),
        ({"machine": "aarch64", "libc": ("glibc", "2.35")}, {"machine": "aarch64"}, "glibc 2.35 or later"),
        ({}, {"python": "3.15"}, "needs Python 3.14"),
        ({}, {"python": "3.11"}, "needs Python 3.14"),
    ],
)
def test_a_machine_that_has_no_wheels_is_told_so(monkeypatch, works, fails, message):
    pretend(monkeypatch, **works)
    stop_if_unsupported()
    pretend(monkeypatch, **fails)
    with pytest.raises(SystemExit, match=message):
        stop_if_unsupported()
