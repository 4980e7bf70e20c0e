"""Which dimension holds the members of an ensemble."""

from collections.abc import Mapping

from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import InputError


def member_dim(sizes: Mapping[str, int], what: str) -> str:
    """The run dimension that is named for members, or else the only one with several runs."""
    several = [dim for dim, size in sizes.items() if size > 1]
    found = [dim for dim in several if dim in MEMBER] or several
    if len(found) != 1:
        raise InputError(
            f"{what} needs two or more members along one dimension, such as 'member' or 'member_id'. The runs are "
            f"{dict(sizes) or 'a single one'}."
        )
    return found[0]
