import errno

import botocore.exceptions
import pytest

import pangeo_fi as pfi
from pangeo_fi.data.storage import retries


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def answering(status, clock, until):
    """A request that fails as one through s3fs does, until the clock says so."""

    def request():
        if clock.now < until:
            answer = {"Error": {"Code": "SlowDown"}, "ResponseMetadata": {"HTTPStatusCode": status}}
            raise OSError(errno.EBUSY, "refused") from botocore.exceptions.ClientError(answer, "GetObject")
        return "chunk"

    return request


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_server_that_is_busy_for_most_of_a_minute_is_waited_for(monkeypatch, status):
    monkeypatch.setattr(retries, "time", clock := Clock())
    assert retries.retrying(answering(status, clock, until=55), "s3://bucket/a") == "chunk"


@pytest.mark.parametrize(("status", "message", "longest"), [(503, "SlowDown", 75), (403, "forbidden", 0)])
def test_a_fault_that_lasts_is_named(monkeypatch, status, message, longest):
    monkeypatch.setattr(retries, "time", clock := Clock())
    with pytest.raises(pfi.StoreError, match=f"s3://bucket/a.*{message}"):
        retries.retrying(answering(status, clock, until=1e9), "s3://bucket/a")
    assert clock.now <= longest
