import pytest

from pangeo_fi.data.storage.redaction import describe, redact


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:pw@host/a.zarr?sig=abc&x=1", "https://host/a.zarr"),
        ("https://host/a.nc?onlyatoken", "https://host/a.nc"),
        ("https://token@host:8080/a.nc", "https://host:8080/a.nc"),
        ("s3://KEY:with/a+slash@bucket/a.nc", "s3://bucket/a.nc"),
        ("https://me:123/456@host/a.nc", "https://host/a.nc"),
        ("https://me:a b'c\"d?e#f@g@host/a.nc", "https://host/a.nc"),
        ("https://me:pw@host/a.nc?mail=me@x.org&sig=abc", "https://host/a.nc"),
        ("zip://a.nc::https://me:pw@host/a.zip?token", "zip://a.nc::https://host/a.zip"),
        ('from "https://me:pw@host/get?id=5", twice', 'from "https://host/get", twice'),
    ],
)
def test_credentials_leave_a_url(given, shown):
    assert redact(given) == shown
    assert redact({"path": [given], "modes": 3, "level": None}) == {"path": [shown], "modes": 3, "level": None}


@pytest.mark.parametrize(
    "location",
    ["s3://bucket/run?.zarr", "s3://bucket/run@2/a.nc", "http://127.0.0.1:9000/run@2/a.nc", "/data/me@host/why?.nc"],
)
def test_a_location_without_credentials_stays_as_it_is(location):
    assert redact(location) == location


def test_a_librarys_message_loses_the_secrets_that_it_was_given():
    options = {"client_kwargs": {"aws_secret_access_key": "0123456789", "region_name": "us-west-2"}}
    error = OSError("0123456789 in us-west-2: bad port me:se%20cret, GET /a.nc?thetoken\nsecond line")
    assert describe(error, "https://me:se cret@host/a.nc?thetoken", options) == (
        "OSError: *** in us-west-2: bad port me:***, GET /a.nc?***"
    )
