"""The shipped nginx, Prometheus, Grafana, Compose and Helm files."""

import contextlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from benchmarks.servers import Oodgate, Server, free_port, wait_for

from helpers import ROOT, error_of, page_of_text, photo, program, run
from oodgate.settings import Settings

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())


@pytest.fixture(scope="module")
def stack(bundle):
    """Two replicas, nginx and Prometheus, with only the addresses changed."""
    nginx, prometheus = program("nginx"), program("prometheus")
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # nginx's workers drop root
        replicas = [running.enter_context(Oodgate("--bundle", bundle, "--grace", 1)) for _ in range(2)]
        ports = free_port(), free_port()
        addresses = {f"replica-{n}:8000": f"127.0.0.1:{replica.port}" for n, replica in enumerate(replicas, 1)}
        for name in "nginx/nginx.conf", "prometheus/prometheus.yml", "prometheus/rules.yml":
            text = (DEPLOY / name).read_text().replace("listen 8080", f"listen 127.0.0.1:{ports[0]}")
            for shipped, here in addresses.items():
                text = text.replace(shipped, here)
            (folder / Path(name).name).write_text(text)
        balancer = Server([nginx, "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"], ports[0], "/readyz")
        running.enter_context(balancer)
        monitor = Server(
            [
                prometheus,
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address=127.0.0.1:{ports[1]}",
            ],
            ports[1],
            "/-/ready",
            cwd=folder,
        )
        running.enter_context(monitor)

        def query(expression):
            return monitor.http.get("/api/v1/query", params={"query": expression}).json()["data"]["result"]

        yield SimpleNamespace(replicas=replicas, http=balancer.http, query=query)


def test_the_alert_turns_true_when_traffic_shifts_and_every_dashboard_query_has_data(stack):
    (alert,) = (rule for rule in RULES["groups"][0]["rules"] if rule.get("alert") == "OodgateOutOfDistributionTraffic")
    wait_for(lambda: len(stack.query("oodgate_ready == 1")) == 2)
    for seed in range(5000, 5200):
        assert stack.http.post("/predict", content=photo(seed)).status_code == 200
    wait_for(lambda: stack.query("oodgate:traffic:increase >= 200") and stack.query("oodgate:ood_share:lower_bound"))
    assert not stack.query(alert["expr"])
    assert all(replica.metric("oodgate_predictions_total") > 20 for replica in stack.replicas)

    for seed in range(80):
        stack.http.post("/predict", content=page_of_text(seed))
    (result,) = wait_for(lambda: stack.query(alert["expr"]))
    assert 0 < float(result["value"][1]) < 80 / 280

    panels = json.loads((DEPLOY / "grafana/dashboards/oodgate.json").read_text())["panels"]
    assert panels[0]["title"] == "OOD rate"
    for expression in (target["expr"] for panel in panels for target in panel["targets"]):
        assert any(series["value"][1] != "NaN" for series in stack.query(expression)), expression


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
    config = run(program("docker-compose"), "-f", "docker-compose.yml", *files, "config", cwd=ROOT).stdout
    services = yaml.safe_load(config)["services"]
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", [])}
    assert published == {"balancer": "127.0.0.1", "grafana": "127.0.0.1"}
    assert [services[f"replica-{n}"]["build"]["target"] for n in (1, 2)] == [target] * 2
    assert services["replica-1"]["environment"]["OODGATE_API_KEYS"] is None  # unset, since empty would not start
    mounts = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)


def test_the_helm_chart():
    helm, chart = program("helm"), DEPLOY / "helm/oodgate"
    run(helm, "lint", "--strict", chart)
    everything = (
        "gpu=true,autoscaling.enabled=true,serviceMonitor.enabled=true,prometheusRule.enabled=true,apiKeysSecret=keys,"
        "bundle.volume.persistentVolumeClaim.claimName=bundles,bundle.path=v2,env.OODGATE_MAX_BYTES=100000000"
    )
    plain, full = (
        {part["kind"]: part for part in yaml.safe_load_all(run(helm, "template", "oodgate", chart, *options).stdout)}
        for options in ([], ["--set", everything])
    )
    assert plain.keys() == {"Deployment", "Service", "PodDisruptionBudget"}
    assert full.keys() - plain.keys() == {"HorizontalPodAutoscaler", "ServiceMonitor", "PrometheusRule"}
    assert full["PrometheusRule"]["spec"] == RULES
    pod = full["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    given = {variable["name"].removeprefix("OODGATE_").lower(): variable.get("value") for variable in container["env"]}
    settings = Settings(**given)
    assert given.keys() <= Settings.model_fields.keys()
    assert (str(settings.bundle), settings.max_bytes, settings.device) == ("/bundles/v2", 10**8, "cuda")
    assert pod["terminationGracePeriodSeconds"] > settings.drain_seconds
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
