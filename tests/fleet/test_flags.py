import pytest

from graphkiln.errors import InvalidInput
from graphkiln.settings import SchedulerSettings, WorkerSettings
from graphkiln.workers.dask.security import check_private, security_of
from tests.fleet.running import certificates


@pytest.fixture
def tls(tmp_path):
    return certificates(tmp_path / "tls")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "worker.example"])
def test_beyond_loopback_needs_tls_or_an_explicit_flag(host, tls):
    with pytest.raises(InvalidInput, match="--allow-anonymous"):
        check_private(SchedulerSettings(host=host))
    check_private(SchedulerSettings(host=host, allow_anonymous=True))
    check_private(SchedulerSettings(host=host, **tls))


def test_half_of_tls_is_refused(tls, tmp_path):
    other_key = certificates(tmp_path / "other")["cluster_key"]
    for files, address, words in [
        ({"cluster_ca": tls["cluster_ca"]}, "tls://127.0.0.1:1", "needs all of"),
        (tls, "tcp://127.0.0.1:1", "go together"),
        ({}, "tls://127.0.0.1:1", "go together"),
        (tls | {"cluster_key": other_key}, "tls://127.0.0.1:1", "the certificate's own"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            security_of(WorkerSettings(**files), address)


@pytest.mark.parametrize("flags", [{"scheduler": "127.0.0.1:1"}, {"role": ("link",)}])
def test_a_bad_value_names_its_flag(flags):
    with pytest.raises(InvalidInput, match=f"--{next(iter(flags))}"):
        WorkerSettings.load(**flags)
