import contextlib
import os
import shutil
from unittest import mock

import pytest

from tests.manual.pages import CHECKOUT, PAGES, README, RUNNABLE, Page
from tests.manual.reader import Reader, first_missing

# A kiln function that falls back only warns.
pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")

ARCHITECTURE = next(page for page in PAGES if page.path.name == "architecture.md")


def follow(page, server, folder, *, alone=False, **variables):
    if missing := [name for name in ("curl", "jq", "openssl") if not shutil.which(name)]:
        pytest.skip(f"not on the PATH: {', '.join(missing)}")
    reader = Reader(folder, server, alone=alone)
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, reader.environment | variables, clear=True),
        reader,
    ):
        reader.follow(page)


def has_work(page):
    return any(
        block.marker == "output" or (block.language in RUNNABLE and not block.is_skipped)
        for block in page.blocks()
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if has_work(page) and page is not ARCHITECTURE], ids=repr
)
def test_a_page_does_what_it_says(page, server, tmp_path):
    # The README says that its command needs no server.
    follow(page, server, tmp_path, alone=page is README)


def test_a_pass_can_be_added_as_the_architecture_says(server, tmp_path):
    shutil.copytree(CHECKOUT / "service", tmp_path / "service")
    (tmp_path / "tests/passes").mkdir(parents=True)
    shutil.copy(CHECKOUT / "tests/passes/pictures.py", tmp_path / "tests/passes")
    (row,) = (each for each in ARCHITECTURE.blocks() if "Pass(" in each.text)
    listing = tmp_path / "service/graphkiln/pass_list.py"
    listing.write_text(listing.read_text().replace("PASSES = {\n", "PASSES = {\n" + row.text))
    paths = os.pathsep.join([str(tmp_path / "service"), str(tmp_path)])
    follow(ARCHITECTURE, server, tmp_path, alone=True, PYTHONPATH=paths)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse | cat\ntrue\n```",
        "<!-- exits with 1 -->\n```sh\ntrue\n```",
        "```python\nassert 1 == 2\n```",
        "```sh\necho one\n```\n<!-- output -->\n```text\ntwo\n```",
        "<!-- not run: no need -->\n```sh\necho one\n```\n<!-- output -->\n```text\none\n```",
    ],
)
def test_a_wrong_page_fails(text, server, tmp_path):
    (tmp_path / "wrong.md").write_text(text)
    with pytest.raises(AssertionError):
        follow(Page(tmp_path / "wrong.md"), server, tmp_path)


def test_shown_lines_come_in_order_and_dots_match_anything():
    assert first_missing("a  b\n...\nd ... f", "a b\nc\nd e f") is None
    assert first_missing("c\na b", "a b\nc") == "a b"
    assert first_missing("a", "a b") == "a"
