"""The `oodgate` command's entry point."""

import gc
import signal
import sys

from oodgate.platforms import stop_if_unsupported


def main() -> None:
    stop_if_unsupported()
    # Importing takes half a second, in which a reload signal would kill a service that has not read its bundle yet.
    if sys.argv[1:2] == ["serve"]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Importing torch makes many objects that never die. Walking them again and again is slow.
    gc.set_threshold(100_000)
    from oodgate.cli import main as command

    command(prog_name="oodgate")


if __name__ == "__main__":
    main()
