"""A real fleet on loopback, with TLS between its parts and SeaweedFS as its store."""

import contextlib
import os
import resource
import subprocess

import httpx

from deploy.local.parts import Part
from tests.fleet.s3 import running_s3
from tests.service.running import PATIENCE_SECONDS, eventually, sum_of_samples, workers_of
from tests.trust.guarded import ADA, write_certificates, write_tokens


class Fleet:
    """One worker rewrites, and two compile. It has two tenants."""

    def __init__(self, folder, s3, disk, stack):
        self.folder, self.s3, self.disk, self._stack = folder, s3, disk, stack
        self.tls = certificates(folder / "tls")
        self._tls_flags = [f"--{name.replace('_', '-')}={file}" for name, file in self.tls.items()]
        self._tokens = write_tokens(folder)
        self._count = 0
        self.scheduler = self._start("scheduler", [], {}).listening()
        self.rewriter = self.start_worker("rewrite")
        self.compilers = [self.start_worker("compile") for _ in range(2)]
        self.fronts = [self.start_front() for _ in range(2)]
        for part in (*self.workers, *self.fronts):
            part.listening()
        self.wait_until_whole()

    @property
    def workers(self):
        return [self.rewriter, *self.compilers]

    def start_worker(self, role, *flags):
        flags = ["--role", role, "--workers=1", "--target=cpu", "--gpus=none", *flags]
        return self._start("worker", [*self._joining(), *flags], self.s3.environment)

    def start_front(self, *flags):
        flags = [*self._joining(), "--tokens", self._tokens, *flags]
        return self._start("serve", flags, self.s3.front_environment)

    def revive(self):
        """Starts every part that has ended."""
        if self.scheduler.process.poll() is not None:
            self.scheduler.start(f"--port={self.scheduler.address.rpartition(':')[2]}").listening()
        ended = [each for each in (*self.workers, *self.fronts) if each.process.poll() is not None]
        for part in [each.start() for each in ended]:
            part.listening()
        self.wait_until_whole()

    def wait_until_whole(self):
        for part in (*self.workers, *self.fronts):
            eventually(lambda part=part: get(part, "/readyz").is_success)
        for front in self.fronts:
            eventually(lambda front=front: compile_slots(front) == len(self.compilers))
            eventually(lambda front=front: _reaches_a_rewriter(front))

    def total(self, name, **labels):
        """Over the workers."""
        return sum(metric(worker, name, **labels) for worker in self.workers)

    def _joining(self):
        scratch = self.folder / f"scratch-{self._count}"
        return [
            "--scheduler",
            self.scheduler.address,
            "--store",
            self.s3.url,
            "--cache-dir",
            scratch,
        ]

    def _start(self, command, flags, variables):
        self._count += 1
        log = self.folder / f"{self._count}-{command}.log"
        variables = variables | {"TMPDIR": str(self.folder)}
        part = Part(command, [*flags, *self._tls_flags], variables, log).start()
        self._stack.callback(part.kill)
        return part


class Disk:
    """The store's disk: a small tmpfs where mounting is allowed, else a limit on its files."""

    def __init__(self, folder, stack):
        folder.mkdir()
        self.folder = folder
        mount = ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder]
        self._mounted = subprocess.run(mount, capture_output=True).returncode == 0
        if self._mounted:
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

    @contextlib.contextmanager
    def full(self, pid):
        if self._mounted:
            filler = self.folder / "filler"
            with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
            yield
            filler.unlink()
        else:
            usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
            yield
            resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)


@contextlib.contextmanager
def running_fleet(folder):
    with contextlib.ExitStack() as stack:
        disk = Disk(folder / "disk", stack)
        yield Fleet(folder, stack.enter_context(running_s3(disk.folder)), disk, stack)


def certificates(folder):
    """The --cluster-* settings, from an authority of their own."""
    folder.mkdir()
    names = "cluster_ca", "cluster_cert", "cluster_key"
    return dict(zip(names, write_certificates(folder), strict=True))


_http = httpx.Client(
    timeout=PATIENCE_SECONDS,
    trust_env=False,
    headers={"Connection": "close", "Authorization": f"Bearer {ADA}"},
)


def get(part, path):
    return _http.get(part.http + path)


def delete(part, path):
    return _http.delete(part.http + path)


def post(front, graph, **query):
    query = {"fetch": "z", "policy": "all"} | query
    return _http.post(f"{front.http}/v1/compilations", content=graph, params=query)


def metric(part, name, **labels):
    return sum_of_samples(get(part, "/metrics").text, f"graphkiln_{name}", labels)


def compile_slots(front):
    targets = get(front, "/v1/targets").json().get("targets", ())
    return sum(each["workers"] for each in targets if not each["tensorflow"])


def slot_of(worker):
    def only_slot():
        slots = workers_of(worker.process)
        return metric(worker, "workers") == len(slots) == 1 and slots[0]

    return eventually(only_slot)


def _reaches_a_rewriter(front):
    """Only a worker can say that these bytes are no graph."""
    junk = b"\xff" + os.urandom(8)
    return post(front, junk, target="none").status_code == 400
