import asyncio
import subprocess

import numpy as np
import pytest

import graphkiln_client as kiln
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.service.running import COMMAND, clean_environment
from tests.trust.guarded import ADA, BOB, write_certificates

Y = pb.CompileOptions(fetches=["y"], targets=["none"])


def test_the_disk_cache_answers_only_the_token_that_filled_it(guarded):
    graph, hint = unique(layer(17)), "b" * 64
    options = pb.CompileOptions(fetches=["y"], policy="all")
    with kiln.Client(guarded.grpc, token=ADA, ca=guarded.ca) as client:
        made = client.compile(graph, options, hint=hint)
        content = client.blob(made.graph_digest)
    # It is closed, so these come from the disk.
    assert client.compile(graph, options).cached
    assert client.blob(made.graph_digest) == content
    assert client.recall(hint)

    for token, code in [(BOB, "NOT_FOUND"), ("", "UNAUTHENTICATED")]:
        with kiln.Client(guarded.grpc, token=token, ca=guarded.ca) as client:
            assert client.recall(hint) == []
            with pytest.raises(kiln.KilnError) as caught:
                client.blob(made.graph_digest)
            assert caught.value.code == code


def test_variables_stand_for_arguments(guarded, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_TOKEN", f"{ADA}\r\n")
    monkeypatch.setenv("GRAPHKILN_CA", str(guarded.ca))

    async def compile_with(**given):
        async with kiln.AsyncClient(guarded.grpc, **given) as client:
            return await client.compile(unique(layer(2)), Y)

    assert asyncio.run(compile_with()).state == "succeeded"
    with pytest.raises(kiln.KilnError, match="not one that the server knows") as caught:
        asyncio.run(compile_with(token="mistyped"))
    assert caught.value.code == "UNAUTHENTICATED"
    assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize("trusted", ["no TLS", "another CA"])
def test_a_mistake_about_tls_names_the_cure(guarded, tmp_path, trusted):
    ca = write_certificates(tmp_path)[0] if trusted == "another CA" else None
    with (
        kiln.Client(guarded.grpc, token=ADA, ca=ca) as client,
        pytest.raises(kiln.ServiceUnavailable, match="GRAPHKILN_CA"),
    ):
        client.targets()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"token": "ada secret"}, "one word"),
        ({"ca": "absent.pem"}, "Cannot read the CA file"),
        ({"ca": __file__}, "no certificate"),
        ({"ca": __file__, "tls": False}, "without TLS"),
    ],
)
def test_bad_credentials_are_refused_at_once(given, words):
    with pytest.raises(kiln.KilnError, match=words):
        kiln.Client(**given)


def test_the_command_takes_flags_or_variables(guarded, tmp_path):
    def run(*arguments, **variables):
        command = [*COMMAND, *arguments, "--server", guarded.grpc]
        environment = clean_environment(**variables)
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    (tmp_path / "graph.pbtxt").write_bytes(layer(2))
    flags = ["--target", "none", "-o", tmp_path / "out", "--token", ADA, "--ca", guarded.ca]
    assert run("compile", tmp_path / "graph.pbtxt", *flags).returncode == 0
    refused = run("passes", GRAPHKILN_TOKEN="mistyped", GRAPHKILN_CA=guarded.ca)
    assert refused.returncode == 1
    assert "not one that the server knows" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_function_compiles_with_a_token_and_warns_once_with_a_wrong_one(guarded):
    import tensorflow as tf

    def run(token):
        step = kiln.function(
            lambda x: tf.tanh(x @ x), server=guarded.grpc, token=token, ca=guarded.ca, wait=True
        )
        for size in (2, 3):
            x = np.eye(size, dtype=np.float32)
            np.testing.assert_allclose(step(tf.constant(x)), np.tanh(x), rtol=1e-5)
        return step.calls

    assert run(ADA) == {"artifact": 2}
    with pytest.warns(kiln.KilnWarning, match="token") as caught:
        assert run("mistyped") == {"fallback": 2}
    assert len([each for each in caught if each.category is kiln.KilnWarning]) == 1
