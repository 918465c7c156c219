"""The compose file and the manifests are valid, and agree with the commands that they run."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from graphkiln.compiler.targets import TARGETS
from graphkiln.settings import Settings, flag_of
from tests.deploy.containers import (
    DOCKERFILE,
    compose_config,
    compose_containers,
    kubernetes_containers,
    kubernetes_objects,
    kustomized,
)
from tests.deploy.replay import stages_of


@pytest.fixture(scope="module", params=[compose_containers, kubernetes_containers])
def containers(request, deployment):
    found = {container.name: container for container in request.param(deployment)}
    assert set(found) == {"front", "scheduler", "worker", "gpu-worker"}
    return found


@pytest.mark.parametrize("variant", ["base", "gpu"])
def test_the_manifests_fit_the_kubernetes_schemas(deployment, variant, tmp_path):
    built = kustomized(deployment / "kubernetes" / variant)
    (tmp_path / "built.yaml").write_text(built)
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", "built.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert done.stdout.count(" passed for ") == len(list(yaml.safe_load_all(built)))


def test_each_part_is_probed_where_it_listens_and_has_time_to_drain(containers):
    for container in containers.values():
        settings = container.settings()
        scheme = "https" if getattr(settings, "tls_cert", None) else "http"
        assert container.probes
        for probe in container.probes:
            assert (probe.scheme, probe.port) == (scheme, settings.http_port)
            assert settings.host in ("0.0.0.0", probe.hostname)
        assert container.grace_seconds > getattr(settings, "drain_seconds", 0)


def test_the_parts_share_one_store_and_meet_at_the_scheduler_over_tls(containers):
    settings = {name: container.settings() for name, container in containers.items()}
    for each in settings.values():
        assert all([each.cluster_ca, each.cluster_cert, each.cluster_key])
        assert not each.allow_anonymous
    scheduler = settings.pop("scheduler")
    assert {each.scheduler for each in settings.values()} == {f"tls://scheduler:{scheduler.port}"}
    assert len({each.store for each in settings.values()}) == 1
    assert settings["front"].tokens
    assert all(set(each.target) <= set(TARGETS) for each in settings.values())


def test_a_front_end_may_write_only_uploads(containers, deployment):
    identities = json.loads((deployment / "secrets/store-identities.json").read_text())
    rights = {
        each["credentials"][0]["accessKey"]: set(each["actions"])
        for each in identities["identities"]
    }
    front, worker = containers["front"], containers["worker"]
    uploads = f"Write:{front.settings().store.removeprefix('s3://')}/v1/uploads/*"
    assert rights[front.variables["AWS_ACCESS_KEY_ID"]] == {"Read", "List", uploads}
    assert "Write" in rights[worker.variables["AWS_ACCESS_KEY_ID"]]


def test_compose_publishes_on_loopback_and_mounts_what_exists(deployment):
    config = compose_config(deployment)
    services = config["services"]
    published = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert set(published) == {"front", "prometheus", "grafana"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}
    mounts = [volume for each in services.values() for volume in each.get("volumes", [])]
    sources = [mount["source"] for mount in mounts if mount["type"] == "bind"]
    sources += [secret["file"] for secret in config["secrets"].values()]
    assert [source for source in sources if not Path(source).exists()] == []
    assert urlsplit(services["front"]["environment"]["AWS_ENDPOINT"]).hostname in services


def test_compose_builds_each_image_once_and_before_its_users_start(deployment):
    services = compose_config(deployment)["services"]
    ours = {name: each for name, each in services.items() if each["image"].startswith("graphkiln:")}
    for name, service in ours.items():
        (builder,) = [n for n, e in ours.items() if "build" in e and e["image"] == service["image"]]
        assert service["image"] == f"graphkiln:{ours[builder]['build']['target']}"
        assert service["pull_policy"] == ("build" if name == builder else "never")
        assert builder in (name, *service.get("depends_on", ()))


def test_a_gpu_worker_looks_where_the_driver_is_mounted_and_needs_its_gpu(containers):
    worker = containers["gpu-worker"]
    assert worker.settings().gpus == "required"
    image = stages_of(DOCKERFILE)[worker.target]
    variables = " ".join(rest for kind, rest in image if kind == "ENV")
    assert "/usr/local/nvidia/lib64" in re.search(r"LD_LIBRARY_PATH=(\S+)", variables)[1].split(":")


def test_prometheus_scrapes_every_service_of_compose(deployment):
    scraped = set()
    config = yaml.safe_load((deployment / "prometheus/prometheus.yml").read_text())
    for job in config["scrape_configs"]:
        for each in job.get("dns_sd_configs", []):
            scraped |= {f"{name}:{each['port']}" for name in each["names"]}
        for each in job.get("static_configs", []):
            scraped |= set(each["targets"])
    containers = compose_containers(deployment)
    assert scraped == {f"{each.name}:{each.settings().http_port}" for each in containers}


def test_kubernetes_objects_name_real_pods_and_ports(deployment):
    objects = kubernetes_objects(deployment)
    pods = {name: each["spec"]["template"] for name, each in objects["Deployment"].items()}
    labels = {name: pod["metadata"]["labels"] for name, pod in pods.items()}
    ports = {}
    for container in kubernetes_containers(deployment):
        settings, pod = container.settings(), pods[container.name]
        declared = pod["spec"]["containers"][0]["ports"]
        ports[container.name] = {each["name"]: each["containerPort"] for each in declared}
        fields = {"http": "http_port", "grpc": "grpc_port", "dask": "port"}
        for name, number in ports[container.name].items():
            assert getattr(settings, fields[name]) == number
        notes = pod["metadata"]["annotations"]
        assert notes["prometheus.io/port"] == str(settings.http_port)
        assert notes.get("prometheus.io/scheme", "http") == container.probes[0].scheme

    for name, service in objects["Service"].items():
        assert service["spec"]["selector"] == labels[name]
        assert all(ports[name][p["targetPort"]] == p["port"] for p in service["spec"]["ports"])
    for name, budget in objects["PodDisruptionBudget"].items():
        assert budget["spec"]["selector"]["matchLabels"] == labels[name]
    scalers = objects["HorizontalPodAutoscaler"].values()
    assert {each["spec"]["scaleTargetRef"]["name"] for each in scalers} == set(pods) - {"scheduler"}
    (peer,) = objects["NetworkPolicy"]["fleet"]["spec"]["ingress"][0]["from"]
    (members,) = peer["podSelector"]["matchExpressions"]
    assert set(members["values"]) == {each[members["key"]] for each in labels.values()}


def test_pods_have_no_privileges_and_their_workers_fit_their_memory(deployment):
    deployments = kubernetes_objects(deployment)["Deployment"]
    for each in kubernetes_containers(deployment):
        pod = deployments[each.name]["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        limits = container["resources"]["limits"]
        if each.command == "worker":
            settings = each.settings()
            processes = settings.workers + limits.get("nvidia.com/gpu", 0)
            assert processes * settings.worker_memory < int(limits["memory"].rstrip("Gi")) << 30


def test_secrets_are_private_and_never_replaced(deployment):
    tokens = deployment / "secrets/tokens"
    before = tokens.read_text()
    command = [sys.executable, "-m", "deploy.make_secrets"]
    done = subprocess.run(command, cwd=deployment.parent, capture_output=True, text=True)
    assert (done.returncode, tokens.read_text()) == (1, before)
    assert "exists" in done.stderr
    assert tokens.parent.stat().st_mode & 0o077 == 0


def test_the_manuals_secrets_and_overlay_fit_the_manifests(deployment, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/reference/fleet.md").read_text()
    overlay = deployment / "kubernetes/mine"
    overlay.mkdir()
    (overlay / "kustomization.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    built = kustomized(overlay)
    assert "s3://my-bucket/" in built
    assert "image: graphkiln" not in built
    assert len(set(re.findall(r"name: (fleet-\w+)", built))) == 1

    made = dict(re.findall(r"^secret (\S+) \S+ deploy/(\S+)", manual, re.M))
    assert set(made) == set(re.findall(r"(?:secretName:|secretRef:\s+name:) (\S+)", built))
    assert all((deployment / path).exists() for path in made.values())


def test_the_manual_lists_every_setting_of_a_server(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/reference/server.md").read_text()
    first_cells = "".join(re.findall(r"^\| (`--[^|]+)", manual, re.M))
    assert set(re.findall(r"--[\w-]+", first_cells)) == set(map(flag_of, Settings.model_fields))
