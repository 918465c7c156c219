"""What the compose file and the manifests would run, in one form."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import yaml

from graphkiln.cli.commands import graphkiln
from graphkiln.settings import SchedulerSettings, Settings, WorkerSettings
from tests.deploy.replay import stages_of
from tests.support.programs import require

DOCKERFILE = Path(__file__).parents[2] / "Dockerfile"
SETTINGS = {"serve": Settings, "scheduler": SchedulerSettings, "worker": WorkerSettings}
OWN_ADDRESS = "192.0.2.7"
"""Stands for a container's address. Nothing binds or calls it."""


@dataclass
class Container:
    name: str
    target: str
    arguments: list
    variables: dict
    files: dict
    """The file on this machine, by its path in the container."""
    probes: list
    """URLs."""
    grace_seconds: float

    @property
    def command(self):
        return self.arguments[0]

    def settings(self):
        """As the real command reads them."""
        words = " ".join(rest for kind, rest in stages_of(DOCKERFILE)[self.target] if kind == "ENV")
        variables = dict(re.findall(r"(GRAPHKILN_\w+)=(\S+)", words)) | self.variables
        model = SETTINGS[self.command]
        known = {f"GRAPHKILN_{name.upper()}" for name in model.model_fields}
        assert {name for name in variables if name.startswith("GRAPHKILN_")} <= known, self.name
        flags = graphkiln.get_command(None, self.command).make_context("", self.arguments[1:])
        here = {name: str(self.files.get(value, value)) for name, value in variables.items()}
        with mock.patch.dict("os.environ", here, clear=True):
            return model.load(**flags.params)


def compose_config(deployment):
    require("docker-compose")
    command = ["docker-compose", "--profile", "gpu", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=deployment))


def compose_containers(deployment):
    config = compose_config(deployment)
    for name, service in config["services"].items():
        if not service["image"].startswith("graphkiln:"):
            continue
        variables = dict(service["environment"])
        if assigned := re.match(
            r"(\w+)=\$+\(hostname -i\)", (service["entrypoint"] or [""])[-2:][0]
        ):
            variables[assigned[1]] = OWN_ADDRESS
        check = re.sub(r"\$+\(hostname -i\)", OWN_ADDRESS, service["healthcheck"]["test"][-1])
        minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", service["stop_grace_period"]).groups()
        yield Container(
            name,
            service["image"].removeprefix("graphkiln:"),
            service["command"],
            variables,
            {
                each["target"]: config["secrets"][each["source"]]["file"]
                for each in service["secrets"]
            },
            [urlsplit(url) for url in re.findall(r"http://[^']+", check)],
            60 * int(minutes) + int(seconds),
        )


def kustomized(folder):
    require("kustomize")
    return subprocess.check_output(["kustomize", "build", folder], text=True)


def kubernetes_objects(deployment):
    """By kind, then by name."""
    objects = {}
    for each in yaml.safe_load_all(kustomized(deployment / "kubernetes/gpu")):
        objects.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
    return objects


def kubernetes_containers(deployment):
    """A secret is the file or folder of its name among those that make_secrets writes."""
    objects, secrets = kubernetes_objects(deployment), deployment / "secrets"
    for name, each in objects["Deployment"].items():
        pod = each["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        gets = [value["httpGet"] for key, value in container.items() if key.endswith("Probe")]
        pause = container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
        yield Container(
            name,
            container["image"].removeprefix("graphkiln:"),
            container["args"],
            _variables(container, objects["ConfigMap"], secrets),
            _mounted_secrets(pod, container, secrets),
            [
                urlsplit(
                    f"{get.get('scheme', 'HTTP')}://{OWN_ADDRESS}:{ports[get['port']]}"
                )._replace(path=get["path"])
                for get in gets
            ],
            pod["terminationGracePeriodSeconds"] - pause,
        )


def _variables(container, config_maps, secrets):
    variables = {}
    for source in container.get("envFrom", []):
        if "configMapRef" in source:
            variables |= config_maps[source["configMapRef"]["name"]]["data"]
        else:
            lines = (secrets / f"{source['secretRef']['name']}.env").read_text().splitlines()
            variables |= dict(line.split("=") for line in lines)
    return variables | {each["name"]: each.get("value", OWN_ADDRESS) for each in container["env"]}


def _mounted_secrets(pod, container, secrets):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    files = {}
    for mount in container["volumeMounts"]:
        if secret := volumes[mount["name"]].get("secret"):
            source = secrets / secret["secretName"]
            for path in source.iterdir() if source.is_dir() else [source]:
                files[f"{mount['mountPath']}/{path.name}"] = path
    return files
