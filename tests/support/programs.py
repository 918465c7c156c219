"""Programs that some tests need, and that .ci/run installs and insists on."""

import shutil

import pytest


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"not on the PATH: {', '.join(missing)}")
