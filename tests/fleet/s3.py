"""A real S3 server for tests, which skip without it."""

from deploy.local import s3
from tests.support.programs import require


def running_s3(folder):
    require("weed")
    return s3.running_s3(folder)
