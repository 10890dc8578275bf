"""The shipped nginx, Prometheus, Grafana and Compose files."""

import contextlib
import json
import math
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from benchmarks.servers import Oodgate, Server, free_port, wait_for

from balancer import CONFIGURATION, balancer
from helpers import ROOT, error_of, page_of_text, photo, program, run
from oodgate import calibrate
from oodgate.api.admission import Admission
from oodgate.imaging.header import Header
from oodgate.settings import Settings

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())


@pytest.fixture(scope="module")
def stack(bundle):
    """Two replicas, nginx and Prometheus, with only the addresses and the intervals changed."""
    prometheus, port = program("prometheus"), free_port()
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        live = shutil.copytree(bundle, folder / "live")
        replicas = [running.enter_context(Oodgate("--bundle", live, "--grace", 1)) for _ in range(2)]
        nginx = running.enter_context(balancer(*(replica.port for replica in replicas), addresses=["127.0.0.1"] * 2))
        for name in "prometheus.yml", "rules.yml":
            text = (DEPLOY / "prometheus" / name).read_text().replace("interval: 5s", "interval: 1s")
            for number, replica in enumerate(replicas, 1):
                text = text.replace(f"replica-{number}:8000", f"127.0.0.1:{replica.port}")
            (folder / name).write_text(text)
        monitor = Server(
            [
                prometheus,
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address=127.0.0.1:{port}",
            ],
            port,
            "/-/ready",
            cwd=folder,
        )
        running.enter_context(monitor)

        def query(expression):
            return monitor.http.get("/api/v1/query", params={"query": expression}).json()["data"]["result"]

        yield SimpleNamespace(replicas=replicas, http=nginx.http, query=query, bundle=live)


def test_the_alert_turns_true_when_traffic_shifts_and_every_dashboard_query_has_data(stack):
    (alert,) = (rule for rule in RULES["groups"][0]["rules"] if rule.get("alert") == "OodgateOutOfDistributionTraffic")
    wait_for(lambda: len(stack.query("oodgate_ready == 1 and time() - oodgate_start_time_seconds < 300")) == 2)
    for seed in range(5000, 5200):
        assert stack.http.post("/predict", content=photo(seed)).status_code == 200
    wait_for(lambda: stack.query("oodgate:traffic:increase >= 200") and stack.query("oodgate:ood_share:lower_bound"))
    assert not stack.query(alert["expr"])
    assert all(replica.metric("oodgate_predictions_total") > 20 for replica in stack.replicas)

    for seed in range(80):
        stack.http.post("/predict", content=page_of_text(seed), headers={"X-Source": "scanner"})
        if not seed:  # a new series shows no increase until it has been scraped once
            wait_for(lambda: stack.query('oodgate_signs_total{source="scanner"}'))
    wait_for(lambda: len(stack.query(alert["expr"])) == 2)
    shares = {result["metric"].get("source"): float(result["value"][1]) for result in stack.query(alert["expr"])}
    assert 0 < shares[None] < 80 / 280
    assert shares["scanner"] > shares[None]

    panels = json.loads((DEPLOY / "grafana/dashboards/oodgate.json").read_text())["panels"]
    assert panels[0]["title"] == "OOD rate"
    for expression in (target["expr"] for panel in panels for target in panel["targets"]):
        assert any(series["value"][1] != "NaN" for series in stack.query(expression)), expression


def test_a_new_bundle_starts_afresh_and_the_swap_raises_no_alert(stack, bundle):
    def newest_bounds():
        return [float(result["value"][1]) for result in stack.query("oodgate:ood_share:lower_bound")]

    for seed in range(60):
        stack.http.post("/predict", content=page_of_text(seed))
    wait_for(lambda: any(newest_bounds()))
    new = calibrate(bundle, false_alarm_rate=0.3, out=stack.bundle, force=True)
    for replica in stack.replicas:
        replica.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(stack.query(f'oodgate_bundle_info{{bundle="{new.id}"}}')) == 2)
    for seed in range(5000, 5100):
        stack.http.post("/predict", content=photo(seed))
    wait_for(lambda: stack.query(f'oodgate:requests{{bundle="{new.id}"}} > 90'))
    wait_for(lambda: newest_bounds() == [0, 0, 0])


def test_the_balancers_limit_is_the_replicas(stack):
    limit, image = Settings().max_bytes, photo(1)
    assert stack.http.post("/predict", content=image.ljust(limit, b"\0")).status_code == 200
    assert error_of(stack.http.post("/predict", content=bytes(limit + 1))) == (413, "too_many_bytes")


def test_stopping_a_replica_under_load_fails_no_request(stack):
    first, second = stack.replicas
    image = photo(1)

    def call(_):
        statuses = []
        while first.process.poll() is None and len(statuses) < 5000:
            statuses.append(stack.http.post("/predict", content=image).status_code)
        return statuses + [stack.http.post("/predict", content=image).status_code for _ in range(5)]

    before = first.metric("oodgate_predictions_total")
    with ThreadPoolExecutor(8) as pool:
        callers = pool.map(call, range(8))
        wait_for(lambda: first.metric("oodgate_predictions_total") > before + 20)
        first.process.terminate()
        assert {status for statuses in callers for status in statuses} == {200}
    second.process.terminate()
    second.process.wait(30)
    assert error_of(stack.http.post("/predict", content=image)) == (503, "engine_unavailable")


def test_the_rules_pass_their_unit_tests():
    assert "SUCCESS" in run(program("promtool"), "test", "rules", DEPLOY / "prometheus/rules.test.yml").stdout


@pytest.mark.parametrize(("files", "target"), [([], "cpu"), (["-f", "deploy/compose.gpu.yml"], "cuda")])
def test_compose_publishes_only_the_balancer_and_grafana_on_loopback(files, target):
    config = run(program("docker-compose"), "-f", "docker-compose.yml", *files, "config", cwd=ROOT, env={}).stdout
    services = yaml.safe_load(config)["services"]
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", [])}
    assert published == {"balancer": "127.0.0.1", "grafana": "127.0.0.1"}
    assert [services[f"replica-{n}"]["build"]["target"] for n in (1, 2)] == [target] * 2
    assert services["replica-1"]["environment"]["OODGATE_API_KEYS"] is None  # unset, since empty would not start
    assert services["replica-1"]["environment"]["OODGATE_DEVICE"] == {"cpu": None, "cuda": "cuda"}[target]
    mounts = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)


def test_compose_passes_every_setting_on(tmp_path):
    values = {f"OODGATE_{name.upper()}": "7" for name in Settings.model_fields}
    (tmp_path / "env").write_text("".join(f"{name}={value}\n" for name, value in values.items()))
    config = yaml.safe_load(run(program("docker-compose"), "--env-file", tmp_path / "env", "config", cwd=ROOT).stdout)
    passed = {name for name, value in config["services"]["replica-2"]["environment"].items() if value}
    assert values.keys() - passed == {"OODGATE_HOST", "OODGATE_PORT"}  # nginx relies on those


def test_the_deploy_files_allow_for_the_services_defaults():
    def seconds(text):
        return int(text[:-1]) * {"s": 1, "m": 60}[text[-1]]

    settings, compose = Settings(), yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    largest = Header(settings.max_pixels, 1)
    one_image = Admission(settings.timeout).admit([largest], math.inf).seconds
    any_request, single = map(seconds, re.findall(r"proxy_read_timeout (\w+)", CONFIGURATION))
    assert one_image < single < 2 * one_image
    assert settings.drain_seconds < seconds(compose["x-replica"]["stop_grace_period"]) < any_request
    assert seconds(re.search(r"keepalive_timeout (\w+)", CONFIGURATION)[1]) < settings.keep_alive
    assert seconds(re.search(r"client_body_timeout (\w+)", CONFIGURATION)[1]) == settings.timeout
    for name in "nginx/nginx.conf", "prometheus/prometheus.yml", "image/ready.sh", "../Dockerfile":
        assert str(settings.port) in (DEPLOY / name).read_text()
