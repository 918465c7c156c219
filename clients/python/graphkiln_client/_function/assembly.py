"""Loads the executables of the service's answer, and has its graph launch them."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._function import answers, request
from graphkiln_client._function.chooser import Chooser, Ledger, OpenCluster
from graphkiln_client._function.programs import Rewritten
from graphkiln_client._function.service import Service
from graphkiln_client._runtime import devices, entries, function_defs, specs
from graphkiln_client._runtime.entries import Loaded
from graphkiln_client._runtime.launches import Launch
from graphkiln_client.v1 import kiln_pb2, report_pb2

_NEED_NO_OPTIMIZER = ("guard", "hoisted")
"""The codes of the host ops that only stand ahead of a cluster."""


def assemble(
    service: Service,
    compilation: kiln_pb2.Compilation,
    signature: request.Signature,
    placement: str,
    ledger: Ledger,
) -> Rewritten:
    """`placement` is the device in whose scope the function was called."""
    return _Assembly(service, compilation, signature, placement, ledger).finish()


class _Assembly:
    def __init__(
        self,
        service: Service,
        compilation: kiln_pb2.Compilation,
        signature: request.Signature,
        placement: str,
        ledger: Ledger,
    ) -> None:
        self._service = service
        self._compilation = compilation
        self._signature = signature
        self._placement = placement
        self._ledger = ledger
        self._choosers: list[Chooser] = []
        self._edited: set[str] = set()
        graph = tf.compat.v1.GraphDef.FromString(service.client.blob(compilation.graph_digest))
        self._functions = function_defs.read_library(graph.library)

    def finish(self) -> Rewritten:
        compilation, report = self._compilation, self._compilation.report
        suited = self._suited_to_entries()
        entries.load_side_by_side(list(map(self._guess, suited)))
        ways = dict.fromkeys((each.name for each in report.clusters), "launch")
        ways |= {each.name: self._use_entries(each) for each in suited}
        local_compiles = []
        for each in (each for each in report.clusters if ways[each.name] == "launch"):
            if each.in_place and each.caller == request.MAIN:
                self._launch(each).update_in_place()
            elif each.HasField("binding") and each.fixed_inputs:
                local_compiles.append(self._local_compile(each))
        function_defs.rename_edited(self._functions, request.MAIN, self._edited)
        way = next(each for each in ("launch", "artifact", "uncompiled") if each in ways.values())
        has_host_work = any(each.code not in _NEED_NO_OPTIMIZER for each in report.host_ops)
        return Rewritten(
            self._functions,
            way,
            compilation.toolchain.build,
            sum(compilation.seconds.values()),
            compilation.cached,
            compilation_ids=[compilation.id],
            needs_optimizer=has_host_work or "uncompiled" in ways.values(),
            sizes=_fed_sizes(self._functions[request.MAIN], report) if way == "launch" else (),
            choosers=self._choosers,
            local_compiles=local_compiles,
        )

    def _local_compile(self, cluster: report_pb2.Cluster) -> Callable[[], None]:
        inputs = kiln_pb2.Entry(
            specs=[each.spec for each in cluster.arguments], constants=cluster.binding.constants
        )
        device = self._device_of(cluster)[1]
        return functools.partial(entries.compile_here, cluster.function, inputs, device)

    def _suited_to_entries(self) -> list[report_pb2.Cluster]:
        """Those on the call's kind of device. The others stay as they are."""
        service, device = self._service, self._signature.device
        if service.settings.runtime == "launch":
            return []
        clusters = self._compilation.report.clusters
        variables = (a.spec for each in clusters for a in each.arguments if a.kind == "resource")
        obstacle = service.obstacle(device) or self._compilation.mismatch
        if not obstacle and not all(map(specs.is_static, variables)):
            obstacle = "the trace does not say what one of its variables holds"
        if obstacle:
            service.fallback.launch_instead(obstacle)
            return []
        return [each for each in clusters if self._device_of(each)[0].target == device.target]

    def _device_of(self, cluster: report_pb2.Cluster) -> tuple[devices.Device, str]:
        """Also its name for `tf.device`."""
        device = devices.of_cluster(cluster.device, self._signature.device)
        held = [placement for _, placement in self._signature.variables]
        has_variables = any(each.kind == "resource" for each in cluster.arguments)
        placements = [cluster.device, *(held if has_variables else ()), self._placement]
        return device, devices.local_name(device, filter(None, placements))

    def _guess(self, cluster: report_pb2.Cluster) -> Callable[[], object]:
        device, name = self._device_of(cluster)
        digest = answers.entry_digest(self._compilation, cluster.name)
        return functools.partial(
            entries.load, self._service.client, digest, device.environment(), name
        )

    def _use_entries(self, cluster: report_pb2.Cluster) -> str:
        """Returns the cluster's way."""
        device, name = self._device_of(cluster)
        settled: Loaded | str | None = None
        if cluster.HasField("binding"):
            key, job = cluster.binding.key, device.environment()
            settled = answers.settle(self._service, self._compilation, cluster.name, key, job, name)
        if settled is None or (isinstance(settled, Loaded) and not cluster.fixed_inputs):
            self._choose_in_the_step(cluster, settled)
            return "artifact"
        launch, way = self._launch(cluster), "artifact" if isinstance(settled, Loaded) else settled
        if isinstance(settled, Loaded):
            self._functions |= settled.functions
            launch.use(settled.name)
        elif way == "uncompiled":
            launch.run_uncompiled()
        launch.count_as(way, self._ledger.runs)
        return way

    def _choose_in_the_step(self, cluster: report_pb2.Cluster, expected: Loaded | None) -> None:
        artifacts = self._compilation.artifacts
        (digest,) = (
            a.digest for a in artifacts if (a.cluster, a.kind) == (cluster.name, "function")
        )
        library = _compat.FunctionDefLibrary.FromString(self._service.client.blob(digest))
        self._functions |= function_defs.read_library(library)
        function = library.function[-1]
        opened = OpenCluster(cluster, digest, function, *self._device_of(cluster))
        chooser = Chooser(self._service, opened, self._ledger)
        if expected is not None:
            chooser.know(expected)
        self._choosers.append(chooser)
        self._launch(cluster).choose_by_inputs(
            function.signature.name, _compat.token_for(chooser), self._ledger.runs
        )

    def _launch(self, cluster: report_pb2.Cluster) -> Launch:
        self._edited.add(cluster.caller)
        caller = self._functions[cluster.caller]
        (node,) = (each for each in caller.node_def if each.name == cluster.name)
        return Launch(self._functions, caller, node)


def _fed_sizes(main: Any, report: report_pb2.Report) -> tuple[int, ...]:
    missing = {feed for each in report.clusters for feed in each.missing_feeds}
    return tuple(
        position
        for position, arg in enumerate(main.signature.input_arg)
        if arg.name in missing and tf.as_dtype(arg.type) in (tf.int32, tf.int64)
    )
