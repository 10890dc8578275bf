"""The chart, as Helm renders it and as a real API server and scheduler take it."""

import contextlib
import json
import secrets
import shutil
import ssl

import httpx
import psutil
import pytest
import yaml
from benchmarks.servers import free_port, wait_for

from helpers import ROOT, program, run
from oodgate.settings import Settings

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/oodgate"
OWN_BUNDLE = "bundle.volume.persistentVolumeClaim.claimName=bundles,bundle.path=v2"


def rendered(*options, chart=CHART):
    output = run(program("helm"), "template", "oodgate", chart, *options).stdout
    return {part["kind"]: part for part in yaml.safe_load_all(output)}


def pod_of(*options):
    """The pod, its container, and the settings that the service would have."""
    pod = rendered(*options)["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    given = {variable["name"].removeprefix("OODGATE_").lower(): variable.get("value") for variable in container["env"]}
    assert len(given) == len(container["env"])
    assert given.keys() <= Settings.model_fields.keys()
    return pod, container, Settings(**given)


def test_a_copy_of_the_chart_has_every_part(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "oodgate", symlinks=True)
    run(program("helm"), "lint", "--strict", chart)
    plain = rendered(chart=chart)
    full = rendered(
        "--set=autoscaling.enabled=true,serviceMonitor.enabled=true,prometheusRule.enabled=true", chart=chart
    )
    assert plain.keys() == {"Deployment", "Service", "PodDisruptionBudget"}
    assert full.keys() - plain.keys() == {"HorizontalPodAutoscaler", "ServiceMonitor", "PrometheusRule"}
    assert full["PrometheusRule"]["spec"] == yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())


def test_the_charts_defaults_are_the_services():
    pod, container, settings = pod_of()
    assert (settings, container["ports"][0]["containerPort"]) == (Settings(), Settings().port)
    assert pod["terminationGracePeriodSeconds"] == settings.drain_seconds + 10


def test_env_takes_the_place_of_the_charts_own_variables():
    env = "env.OODGATE_TIMEOUT=60.5,env.OODGATE_MAX_IMAGES=1000,env.OODGATE_DEVICE=cuda:1,env.OODGATE_PORT=9000"
    pod, container, settings = pod_of("--set", f"gpu=true,resources=null,apiKeysSecret=keys,{OWN_BUNDLE},{env}")
    assert (str(settings.bundle), settings.timeout, settings.device) == ("/bundles/v2", 60.5, "cuda:1")
    assert pod["terminationGracePeriodSeconds"] == settings.drain_seconds + 10.5
    assert (container["resources"], container["ports"][0]["containerPort"]) == ({"limits": {"nvidia.com/gpu": 1}}, 9000)


def test_numbers_in_a_values_file_stay_as_they_were_written(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text(
        "image: {tag: 20270102}\nbundle: {volume: {emptyDir: {sizeLimit: 1Gi}}, path: 20270103}\n"
        "env: {OODGATE_MAX_BYTES: 100000000, OODGATE_BF16: false}"
    )
    _, container, settings = pod_of("--values", values)
    assert (container["image"], str(settings.bundle)) == ("oodgate:20270102", "/bundles/20270103")
    assert (settings.max_bytes, settings.bf16) == (10**8, False)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=apiKeySecret=keys", "apiKeySecret"),
        ("--set=bundle.volumes.emptyDir.medium=Memory", "volumes"),
        ("--set=bundle.path=v2", "bundle.volume, which is not set"),
        ("--set=apiKeysSecret=keys,env.OODGATE_API_KEYS=other", "not both"),
        (f"--set={OWN_BUNDLE},env.OODGATE_BUNDLE=/other", "not both"),
        ("--set-json=image.tag=1.10", "tag"),
    ],
)
def test_values_that_would_not_do_what_was_meant_are_refused(option, message):
    assert message in run(program("helm"), "template", "oodgate", CHART, option, ok=False).stderr


@pytest.fixture
def cluster(tmp_path):
    """A control plane with no kubelet, so pods are placed but never run. Gives its client and its kubeconfig."""
    programs = {name: program(name) for name in ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")}
    token, store, peers, port = secrets.token_hex(), f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    url, authority, kubeconfig = f"https://127.0.0.1:{port}", tmp_path / "apiserver.crt", tmp_path / "kubeconfig"
    (tmp_path / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    run(program("openssl"), "genrsa", "-out", tmp_path / "key", 2048)
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(authority)}}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    kubeconfig.write_text(json.dumps(config))

    with contextlib.ExitStack() as running:

        def start(name, options):
            log = running.enter_context((tmp_path / f"{name}.log").open("w"))
            process = psutil.Popen([programs[name], *options.split()], cwd=tmp_path, stdout=log, stderr=log)
            running.callback(process.wait)
            running.callback(process.kill)

        start(
            "etcd",
            f"--listen-client-urls={store} --advertise-client-urls={store} "
            f"--listen-peer-urls=http://127.0.0.1:{peers} --unsafe-no-fsync",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} "
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --cert-dir=. "
            "--token-auth-file=tokens --service-account-issuer=test --service-account-key-file=key "
            "--service-account-signing-key-file=key --disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        wait_for((tmp_path / "apiserver.key").exists)
        trust = ssl.create_default_context(cafile=authority)
        api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, verify=trust, trust_env=False)
        running.enter_context(api)
        wait_for(lambda: api.get("/readyz").status_code == 200)
        shared = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false"
        start("kube-scheduler", shared)
        start("kube-controller-manager", f"{shared} --controllers=deployment,replicaset")
        yield api, kubeconfig


def test_it_installs_and_rolls_on_two_small_nodes(cluster):
    api, kubeconfig = cluster
    room = {"cpu": "1400m", "memory": "5Gi", "pods": "20"}  # what a cloud's own pods leave of two cores and 8 GB
    for name in "first", "second":
        node = {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": {"allocatable": room}}
        api.post("/api/v1/nodes", json=node).raise_for_status()
    strictest = {"name": "gate", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    api.post("/api/v1/namespaces", json={"metadata": strictest}).raise_for_status()

    def helm(*arguments):
        run(program("helm"), "--kubeconfig", kubeconfig, "--namespace=gate", *arguments)

    def nodes_of_pods():
        pods = api.get("/api/v1/namespaces/gate/pods").json()["items"]
        return sorted(pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"])

    helm("install", "oodgate", CHART)
    wait_for(lambda: nodes_of_pods() == ["first", "second"], 30)
    helm("upgrade", "oodgate", CHART, "--set", "apiKeysSecret=keys,env.OODGATE_GRACE=9")
    wait_for(lambda: len(nodes_of_pods()) == 3, 30)
    helm("install", "other", CHART, "--set", f"gpu=true,autoscaling.enabled=true,{OWN_BUNDLE}")
