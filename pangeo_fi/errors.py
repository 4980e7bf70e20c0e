"""The errors that a user can act on. The command prints them without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Data or settings that cannot give a right result. The message says what was found and what to do."""


class StoreError(InputError, OSError):
    """A store or file that is missing, forbidden or damaged. ``location`` names it, without credentials."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.location = location

    def __reduce__(self) -> tuple[type, tuple[str, str]]:  # it travels back from workers
        return type(self), (str(self), self.location)


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a misspelt name, with the nearest valid ones."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    if near := difflib.get_close_matches(str(name).lower(), choices, n=3, cutoff=0.6):
        suggestions = " or ".join(repr(choices[match]) for match in near)
        return InputError(f"There is no {kind} {name!r}. Did you mean {suggestions}?")
    listed = sorted(choices.values())
    more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
    return InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(listed[:20]) or 'none'}{more}.")
