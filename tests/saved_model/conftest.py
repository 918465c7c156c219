import itertools

import pytest
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln


@pytest.fixture
def command(server):
    """Runs `graphkiln rewrite-model` in this process, which has TensorFlow loaded already."""

    def run(*arguments):
        listed = ["rewrite-model", "--server", server.grpc, *map(str, arguments)]
        return CliRunner().invoke(graphkiln, listed, catch_exceptions=False)

    return run


@pytest.fixture
def rewrite(command, tmp_path):
    """Returns the new model's directory and what the command printed."""
    numbers = itertools.count()

    def run(model, *flags):
        output = tmp_path / f"rewritten{next(numbers)}"
        result = command(model, "-o", output, "--policy", "all", *flags)
        assert result.exit_code == 0, result.output
        return output, result.output

    return run
