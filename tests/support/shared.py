"""The third-party graphs and the user programs that lie beside the checkout, where they do."""

import functools
import importlib.util
import json
from pathlib import Path

import pytest

from graphkiln.options import Options

SHARED = Path(__file__).parents[3] / "shared"
_ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared is not beside the checkout"))


@functools.cache
def _module(path):
    spec = importlib.util.spec_from_file_location(f"shared_{Path(path).stem}", SHARED / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def corpus():
    """The corpus's own loader: `load`, `make_feeds` and `run`."""
    return _module("corpus/load.py")


def cases():
    """The programs' module: `CASES` and `EXPECTED_ERRORS`."""
    return _module("cases/user_programs.py")


def numerics():
    """The programs on which XLA alone gives other results, in a module like `cases()`."""
    return _module("cases/numerics.py")


def numerics_names():
    return list(numerics().CASES) if SHARED.is_dir() else [_ABSENT]


def corpus_entries(runnable=True):
    """Parameters for a test: one manifest entry each."""
    if not SHARED.is_dir():
        return [_ABSENT]
    entries = json.loads((SHARED / "corpus/manifest.json").read_text())
    return [pytest.param(each, id=each["file"]) for each in entries if each["runnable"] == runnable]


def case_names():
    """Parameters for a test: one name of `cases().CASES` each."""
    return list(cases().CASES) if SHARED.is_dir() else [_ABSENT]


def corpus_bytes(entry):
    return (SHARED / "corpus" / entry["file"]).read_bytes()


def corpus_options(entry, shapes=True, **options):
    """A request for everything that the corpus's `run` uses."""
    feeds = [
        f"{feed['name']}={feed['dtype']}{feed['shape']}" if shapes else feed["name"]
        for feed in entry["feeds"]
    ]
    return Options(
        input_format=entry["format"].removesuffix("_text"),
        fetches=tuple(entry["fetches"]),
        feeds=tuple(feeds),
        keep=(*entry["init_targets"], *entry["step_targets"], *entry["seeded_variables"]),
        **options,
    )
