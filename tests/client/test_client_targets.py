import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc

from graphkiln_client import AsyncClient, Client
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1 import kiln_pb2_grpc

SM_90 = "cuda:sm_90"


class GainsAGpu(kiln_pb2_grpc.KilnServicer):
    has_gpu = False
    compiles = 0

    def ListTargets(self, request, context):
        return pb.ListTargetsResponse(targets=[pb.Target(name=SM_90, autotuned=self.has_gpu)])

    def Compile(self, request, context):
        self.compiles += 1
        executable = pb.Artifact(kind="executable", target=SM_90, autotuned=self.has_gpu)
        return pb.CompileResponse(compilation=pb.Compilation(artifacts=[executable]))


def test_both_clients_list_the_targets(server):
    async def listed():
        async with AsyncClient(server.grpc) as client:
            return await client.targets()

    with Client(server.grpc) as client:
        targets = client.targets()
    assert {"cpu", SM_90} < {each.name for each in targets}
    assert asyncio.run(listed()) == targets


def test_the_disk_cache_gives_way_to_an_autotuned_executable(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    service, server = GainsAGpu(), grpc.server(ThreadPoolExecutor(2))
    kiln_pb2_grpc.add_KilnServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}") as client:

        def autotuned(graph):
            return client.compile(graph, pb.CompileOptions(targets=[SM_90])).artifacts[0].autotuned

        try:
            assert not any(map(autotuned, (b"first", b"first", b"second")))
            assert service.compiles == 2
            service.has_gpu = True
            assert all(map(autotuned, (b"first", b"first")))
            assert service.compiles == 3
        finally:
            server.stop(None).wait()
        assert not autotuned(b"second")
