"""The few conversions that climate fields need. Spellings such as "W/m2" and "W m-2" are one unit."""

import re

import xarray as xr

from pangeo_fi.errors import InputError

_SPELLINGS = {
    "k": ("kelvin", "degk", "degreesk", "degreek", "degreeskelvin"),
    "degc": ("c", "°c", "celsius", "degreesc", "degreec", "degreecelsius", "degreescelsius"),
    "hpa": ("mb", "mbar", "millibar", "millibars"),
    "m": ("meter", "meters", "metre", "metres", "gpm"),
    "%": ("percent",),
    "1": ("fraction", "none", "unitless", "dimensionless", "-"),
    "mmday-1": ("mmd-1",),
}
_KINDS = (  # unit: (factor, offset) to the first of its kind
    {"k": (1.0, 0.0), "degc": (1.0, 273.15)},
    {"pa": (1.0, 0.0), "hpa": (100.0, 0.0), "kpa": (1000.0, 0.0)},
    {"kgm-2s-1": (1.0, 0.0), "mms-1": (1.0, 0.0), "mmday-1": (1 / 86400, 0.0), "ms-1": (1000.0, 0.0)},  # of water
    {"m": (1.0, 0.0), "km": (1000.0, 0.0), "cm": (0.01, 0.0), "mm": (0.001, 0.0)},
    {"1": (1.0, 0.0), "%": (0.01, 0.0)},
)


def _usual_spelling(units: object) -> str:
    text = re.sub(r"[\s_*^.]", "", str(units).lower())
    text = re.sub(r"/([a-z]+)(\d?)", lambda term: f"{term[1]}-{term[2] or 1}", text)  # "/m2" is "m-2"
    for usual, others in _SPELLINGS.items():
        if text in others:
            return usual
    return text


def convert(da: xr.DataArray, units: str | None, what: str = "") -> xr.DataArray:
    """`da` in `units`, lazily. Where either side has no units they are taken to agree. `what` names it in errors."""
    own = da.attrs.get("units")
    if not own or not units or own == units:
        return da
    have = _usual_spelling(own)
    want = _usual_spelling(units)
    if have == want:
        return da.assign_attrs(units=units)
    for kind in _KINDS:
        if have in kind and want in kind:
            from_factor, from_offset = kind[have]
            to_factor, to_offset = kind[want]
            values = da.data * (from_factor / to_factor) + (from_offset - to_offset) / to_factor
            return da.copy(deep=False, data=values).assign_attrs(units=units)
    raise InputError(
        f"{what or da.name} is in {own!r} where {units!r} is needed, and no conversion is known. Convert it, or "
        "correct its `units` attribute."
    )
