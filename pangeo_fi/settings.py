"""The base of every group of settings: frozen, validated, and helpful about misspelt names."""

from typing import Any, Self

import pydantic

from pangeo_fi.errors import unknown


class Settings(pydantic.BaseModel):
    """Frozen settings. A field's docstring is its description in the manual."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,  # a setting in the wrong place may be a credential
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _names_are_known(cls, given: Any) -> Any:
        if isinstance(given, dict) and (misspelt := [name for name in given if name not in cls.model_fields]):
            raise ValueError(" ".join(str(unknown("setting", name, cls.model_fields)) for name in misspelt))
        return given

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return type(self)(**{**dict(self), **changes})
