"""What the pages name exists: links, anchors, commands, flags and files."""

import ast
import re
import shlex
import textwrap
from urllib.parse import urlsplit

import click
import pytest

from graphkiln.cli.commands import graphkiln
from graphkiln.pass_list import PASSES
from tests.manual.pages import CHECKOUT, PAGES, README, RUNNABLE, Page

each_page = pytest.mark.parametrize("page", PAGES, ids=repr)

SERVICE = CHECKOUT / "service/graphkiln"
MARKER = r"|not run: \S.+|exits with \d+|serves|output|save as \S+"
IN_THE_CHECKOUT = r"(benchmarks|clients|deploy|docs|examples|protos|scripts|service|tests)/[\w./-]*"
IN_THE_SERVICE = r"\w+/[\w/]+\.py"
MADE_BY_THE_READER = (
    "deploy/secrets",
    "deploy/kubernetes/mine",
    *(
        block.marker.removeprefix("save as ")
        for page in PAGES
        for block in page.blocks()
        if block.marker.startswith("save as ")
    ),
)


def faults_of(command):
    """The subcommands, flags, modules and files in a line of shell that do not exist."""
    words = shlex.split(command, comments=True)
    flags = None
    for before, word in zip(["", *words], words, strict=False):
        if word in ("|", "&&"):
            flags = None
        elif before == "graphkiln" and not word.startswith("-"):
            subcommand = graphkiln.get_command(click.Context(graphkiln), word)
            if subcommand is None:
                yield word
            else:
                flags = {"--help"}.union(*(p.opts + p.secondary_opts for p in subcommand.params))
        elif before == "-m" and word.startswith(("benchmarks.", "deploy.")):
            path = CHECKOUT / word.replace(".", "/")
            source = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
            if source.exists():
                flags = flags_in(source)
            else:
                yield word
        elif word.startswith("--"):
            if flags is not None and word.partition("=")[0] not in flags:
                yield word
        elif word.startswith(MADE_BY_THE_READER):
            continue
        elif re.fullmatch(IN_THE_CHECKOUT, word):
            if not (CHECKOUT / word).exists():
                yield word
            elif before == "python" and word != "scripts/uv.py":
                flags = flags_in(CHECKOUT / word)
        elif re.fullmatch(IN_THE_SERVICE, word) and not (SERVICE / word).exists():
            yield word


def flags_in(script):
    return set(re.findall(r'"(--[\w-]+)"', script.read_text()))


@each_page
def test_each_block_is_run_or_says_why_not(page):
    for block in page.blocks():
        assert block.language in (*RUNNABLE, "text", "json", "yaml"), block.place
        assert re.fullmatch(MARKER, block.marker), block.place
        if block.language not in RUNNABLE and block.marker != "output":
            assert not re.search(r"^(\$ |graphkiln |curl |python )", block.text, re.M), block.place


@each_page
def test_what_is_not_run_names_real_flags_and_files(page):
    lines = [each for each in page.inline_code() if not each.count("'") % 2]
    for block in page.blocks():
        if block.is_skipped and block.language == "python":
            is_row = block.text.startswith(" ")
            ast.parse("{" + block.text + "}" if is_row else textwrap.dedent(block.text))
        elif block.is_skipped:
            lines += block.text.replace("\\\n", " ").splitlines()
    assert [(fault, line) for line in lines for fault in faults_of(line)] == []


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("graphkiln bake x", "bake"),
        ("uv run graphkiln serve --http-port 0 --prot 1", "--prot"),
        ("python -m benchmarks.serving --request 3", "--request"),
        ("python -m deploy.lokal", "deploy.lokal"),
        ("passes/gone.py", "passes/gone.py"),
        ("docker compose --file deploy/compose.yml up", "deploy/compose.yml"),
    ],
)
def test_a_stale_command_is_found(command, fault):
    assert list(faults_of(command)) == [fault]


@pytest.mark.parametrize("page", [*PAGES, Page(CHECKOUT / "CHANGELOG.md")], ids=repr)
def test_links_and_anchors_resolve(page):
    broken = []
    for link in page.links():
        parts = urlsplit(link)
        target = page.path.parent / parts.path if parts.path else page.path
        if parts.scheme:
            continue
        if not target.exists() or (parts.fragment and parts.fragment not in Page(target).anchors()):
            broken.append(link)
    assert broken == []


def test_the_readme_s_table_lists_every_page():
    rows = "\n".join(re.findall(r"^\|.*", README.path.read_text(), re.M))
    listed = {CHECKOUT / each for each in re.findall(r"\]\((docs/[^)#]+)", rows)}
    assert listed == {page.path for page in PAGES if page is not README}


def test_every_page_that_another_file_names_exists():
    folders = ("benchmarks", "clients", "deploy", "examples", "protos", "scripts", "service")
    files = [
        CHECKOUT / "Dockerfile",
        *(p for each in folders for p in CHECKOUT.glob(f"{each}/**/*")),
    ]
    texts = (path.read_bytes() for path in files if path.is_file() and path.suffix != ".pyc")
    named = {each.decode() for text in texts for each in re.findall(rb"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert [each for each in named if not (CHECKOUT / each).exists()] == []


def test_every_command_and_every_pass_is_listed():
    commands = Page(CHECKOUT / "docs/reference/commands.md").inline_code()
    assert set(graphkiln.list_commands(click.Context(graphkiln))) <= set(commands)
    assert set(PASSES) <= set(Page(CHECKOUT / "docs/reference/passes.md").inline_code())
