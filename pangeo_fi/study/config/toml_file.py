"""A study file as plain tables, or a message that says what is wrong with its text."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pangeo_fi.errors import InputError

DEEPEST = 20
"""How deep tables and lists may be nested. No setting needs half of that."""


def read_tables(path: Path) -> dict[str, Any]:
    too_deep = InputError(f"{path} nests tables or lists more than {DEEPEST} deep. No setting needs that.")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the study {path}: {error.strerror}. `pangeo-fi init` writes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_hint(error)}".rstrip()) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise InputError(f"{path} holds a number with thousands of digits.") from None
    if _is_deeper_than(DEEPEST, tables):
        raise too_deep
    if isinstance(tables.get("title"), str):  # macOS may type an accent as a character of its own
        tables["title"] = unicodedata.normalize("NFC", tables["title"])
    return tables


def _is_deeper_than(depth: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper_than(depth - 1, inner) for inner in inside)


def _hint(error: tomllib.TOMLDecodeError) -> str:
    """The usual causes, which are hard to see. The line itself is not shown, since it may hold a secret."""
    line = error.doc.split("\n")[error.lineno - 1]
    character = error.doc[error.pos : error.pos + 1]
    if "\0" in error.doc:
        return "It looks like UTF-16. Save it as UTF-8."
    if "\\" in line:
        return "Write a Windows path with / or in single quotes."
    if line.startswith("```"):
        return "Delete the lines with ```, which came along when the text was copied."
    if not character.isascii():
        return f"There is a {unicodedata.name(character, 'special character').lower()} there."
    if re.search(r"=\s*-?\d+,\d+\s*(#|$)", line):
        return "Write numbers with a decimal point, and with no comma between the thousands."
    if "=" in line and not error.msg.startswith("Cannot"):  # those are about a name that comes twice
        return 'Text and dates such as "1991-06" go in quotes; true and false are in lower case.'
    return ""
