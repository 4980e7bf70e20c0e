"""pydantic's errors as sentences about a study's settings."""

from typing import Any

import pydantic

from pangeo_fi.data.storage.redaction import redact

_IN_TOML_TERMS = {"tuple": "list", "dictionary": "table", "a valid ": "a ", "a int": "an int"}
_SHOULD_BE = "Input should be "


def explain(error: pydantic.ValidationError) -> list[str]:
    """One sentence for each setting that is wrong."""
    by_setting: dict[str, list[Any]] = {}
    for detail in error.errors():
        name = str(detail["loc"][0]) if detail["loc"] else ""
        by_setting.setdefault(name, []).append(detail)
    return [_sentence(name, details) for name, details in by_setting.items()]


def _sentence(name: str, details: list[Any]) -> str:
    """A setting that takes several forms has a detail for each."""
    for detail in details:
        if detail["type"] == "value_error":  # one of our own messages
            message = str(detail["ctx"]["error"])
            return f"`{name}`: {message}" if name else message
    if details[0]["type"] == "missing" and len(details[0]["loc"]) == 1:
        return f"`{name}` is missing."

    messages = [detail["msg"].partition(", unable")[0] for detail in details if detail["type"] != "is_instance_of"]
    messages = messages or [details[0]["msg"]]
    forms = " or ".join(dict.fromkeys(message.removeprefix(_SHOULD_BE) for message in messages))
    for python_term, toml_term in _IN_TOML_TERMS.items():
        forms = forms.replace(python_term, toml_term)
    sentence = f"`{name}` should be {forms}." if messages[0].startswith(_SHOULD_BE) else f"`{name}` is wrong: {forms}."
    if name in ("storage_options", "options"):
        return sentence
    return f"{sentence} Found {_shown(details[0]['input'])[:80]}."


def _shown(value: Any) -> str:
    """A value as it may be printed. Of a table that is only its names, since it may be one of credentials."""
    if isinstance(value, dict):
        return f"a table of {', '.join(map(redact, value)) or 'nothing'}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return repr(redact(value))
