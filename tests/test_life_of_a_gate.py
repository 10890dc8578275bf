"""The commands of docs/life-of-a-gate.md, as they stand there."""

import json
import re
import sys
from pathlib import Path

from benchmarks.servers import free_port

from helpers import ROOT, downloaded, program, run
from oodgate.bundle.reader import Bundle


def test_the_page_runs_from_top_to_bottom(data, tmp_path):
    downloaded("convnext_atto.d2_in1k")
    program("curl")
    (tmp_path / "clothing").symlink_to(data / "tasks/clothing")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/life-of-a-gate.md").read_text(), re.DOTALL)
    start = f"unset OODGATE_BF16; PATH={Path(sys.executable).parent}:$PATH\n"
    start += "trap 'kill $server 2>/dev/null || true; wait' EXIT; set -e\n"
    script = start + "".join(blocks).replace("8000", str(free_port()))
    result = run("timeout", 600, "bash", "-c", script, cwd=tmp_path)
    print(result.stdout)

    assert float(re.search(r"^auto \* +([\d.]+)", result.stdout, re.MULTILINE)[1]) > 75
    assert float(re.search(r'decision="reject"} (\S+)', result.stdout)[1]) > 0.15 * 245
    assert "Look at next-review.html" in result.stdout
    assert re.search(r"False alarms .* better", result.stdout)
    reply = json.loads(result.stdout.splitlines()[-1])
    previous, live = (Bundle.open(tmp_path / name).manifest for name in ("previous", "live"))
    assert (reply["bundle"], reply["error_rate"]) == (live.id, 0.1)
    assert live.promise.threshold > previous.promise.threshold
