"""Serializes the base models' configs, whose stored keys are independent of their field names.

A config is a frozen dataclass. A field whose stored key differs from its name declares the key:
`decay_scales: Annotated[tuple[float, ...], stored_as("spans")]`.
"""

from collections.abc import Iterable, Mapping

import pydantic

type Parameter = int | float | str | bool | tuple[float, ...] | list[float] | None
type Parameters = dict[str, Parameter]


def stored_as(key: str) -> object:
    """Returns the annotation that stores a field under `key`."""
    return pydantic.Field(alias=key)


def dump_config(config: object, field_names: Iterable[str] | None = None) -> Parameters:
    """Returns the values of `config` by stored key, for `field_names` or for every field."""
    include = None if field_names is None else set(field_names)
    return pydantic.TypeAdapter(type(config)).dump_python(config, by_alias=True, include=include)


def load_config[Config](config_type: type[Config], values: Mapping[str, object]) -> Config:
    """Builds a `config_type` from `values` by stored key.

    Raises:
        pydantic.ValidationError: A key is unknown or missing, or a value has the wrong type.
    """
    return pydantic.TypeAdapter(config_type).validate_python(dict(values), extra="forbid")


def update_config[Config](config: Config, values: Parameters) -> Config:
    """Returns `config` with `values`, which are by stored key."""
    return load_config(type(config), dump_config(config) | values) if values else config
