"""What a file is, by its first bytes. Downloads often have a name that says otherwise."""

import codecs

from pangeo_fi.data.storage.locations import Options, filesystem
from pangeo_fi.data.storage.retries import retrying
from pangeo_fi.errors import StoreError

HDF5 = b"\x89HDF"
_UNPACK = "Unpack it, and open what is inside."
_OTHER_FORMATS = {
    b"PK\x03\x04": f"a zip archive. {_UNPACK}",
    b"\x1f\x8b": f"compressed with gzip. {_UNPACK}",
    b"BZh": f"compressed with bzip2. {_UNPACK}",
    b"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it to NetCDF first.",
}


def first_bytes(url: str, storage_options: Options = None) -> bytes:
    fs, path = filesystem(url, storage_options)
    return retrying(lambda: fs.cat_file(path, start=0, end=512), url, storage_options)[:512]


def is_text(start: bytes) -> bool:
    """Whether a file that starts so may be a table. A file of zeros, and an empty one, are not."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    return bool(start) and b"\0" not in start and not start.startswith((b"CDF", HDF5)) and not _other_format(start)


def refuse_other_formats(start: bytes, where: str) -> None:
    """Name a sound file of another format for what it is, so that nobody downloads it again in vain."""
    if found := _other_format(start):
        raise StoreError(f"{where} is not a NetCDF file: it is {found}", where)


def _other_format(start: bytes) -> str:
    if start.startswith((b"CDF", HDF5)):
        return ""
    for signature, description in _OTHER_FORMATS.items():
        if start.startswith(signature):
            return description
    if b"GRIB" in start[:128] and b"\0" in start:  # a bulletin's heading may come first
        return 'GRIB. Open it with xarray.open_dataset(path, engine="cfgrib"), and pass that on or save it as NetCDF.'
    if start[257:262] == b"ustar":
        return f"a tar archive. {_UNPACK}"
    if start.lstrip().startswith(b"<"):
        return "a web page, perhaps the one on which to log in. Download the data again."
    return ""
