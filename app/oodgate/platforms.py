"""Where oodgate runs. The Makefile runs this file before anything is installed, with whatever Python it finds."""

import platform
import sys

_PYTHON = "3.14"  # pi-heif and cykooz.resizer have no wheels for a later one
_OLDEST_GLIBC = {"x86_64": (2, 28), "aarch64": (2, 35)}  # as OpenVINO's wheels need
_USE_DOCKER = "Use the Docker image here: see docs/deployment.md."


def stop_if_unsupported() -> None:
    python, machine = ".".join(platform.python_version_tuple()[:2]), platform.machine()
    if platform.system() != "Linux":
        sys.exit(f"oodgate runs on Linux, and this is {platform.system()}. {_USE_DOCKER}")
    if machine not in _OLDEST_GLIBC:
        sys.exit(f"oodgate runs on {' and '.join(_OLDEST_GLIBC)}, and this machine is {machine}.")
    library, version = platform.libc_ver()
    major, minor = _OLDEST_GLIBC[machine]
    if library != "glibc" or tuple(map(int, version.split("."))) < (major, minor):
        found = f"{library} {version}" if library else "another C library"
        sys.exit(f"On {machine}, oodgate needs glibc {major}.{minor} or later, and this is {found}. {_USE_DOCKER}")
    if python != _PYTHON:
        sys.exit(f"oodgate needs Python {_PYTHON}, and this is {python}: make PYTHON=/path/to/python{_PYTHON}")


if __name__ == "__main__":
    stop_if_unsupported()
