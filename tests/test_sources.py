"""X-Source, which callers choose."""

import json

import httpx
from benchmarks.servers import Oodgate, wait_for
from prometheus_client.parser import text_string_to_metric_families

from helpers import TINY_BUNDLE, tiny_photo
from oodgate.monitoring.sources import MOST_SOURCES

ODD = ['a"b\\c{d}', "../../up", "Tür", "\udcff", "x" * 500]
ODD_AS_KEPT = {'a"b\\c{d}', "../../up", "Tür", "\N{REPLACEMENT CHARACTER}", "x" * 64}


def test_any_text_is_answered_and_kept_as_text_and_all_fronts_share_one_bound(tmp_path):
    names = [*ODD, *(f"camera-{number}" for number in range(MOST_SOURCES + 20))]
    with Oodgate("--bundle", TINY_BUNDLE, "--fronts", 2, "--sample-dir", tmp_path, "--sample-rate", 1) as server:
        with httpx.Client(base_url=server.url, limits=httpx.Limits(max_keepalive_connections=0)) as http:
            for name in names:
                headers = {b"X-Source": name.encode(errors="surrogateescape")}
                assert http.post("/predict", content=tiny_photo(1001), headers=headers).status_code == 200
        wait_for(lambda: server.metric("oodgate_captures_total") == len(names))
        families = {family.name: family for family in text_string_to_metric_families(server.http.get("/metrics").text)}
    counts = {sample.labels["source"]: sample.value for sample in families["oodgate_source_predictions"].samples}
    assert (len(counts), counts["other"], counts[""]) == (MOST_SOURCES + 2, 25, 0)
    assert counts.keys() > ODD_AS_KEPT
    assert {json.loads(path.read_text())["source"] for path in tmp_path.glob("*.json")} == {*ODD_AS_KEPT, *names[5:]}
    assert len(list(tmp_path.glob("sample-*-camera-69.jpeg"))) == 1
