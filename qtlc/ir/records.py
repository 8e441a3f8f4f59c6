"""Declaration, JSON serialization and content hashing of the IR's record types.

A record is a frozen dataclass. Its type name in files and content keys is the string given to `record`, so a class can
be renamed freely. A field is stored under its own name unless `stored_as` gives another; use it when renaming a field.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, dataclass_transform

_TYPE_KEY = "type"
_STORED_NAME_METADATA = "stored_name"
_IS_OPTIONAL_METADATA = "is_optional"

_RECORDS: dict[str, type] = {}
_STORED_NAMES: dict[type, str] = {}
_KEY_SUFFIXES: dict[type, str] = {}


class _StoredField(NamedTuple):
    attribute: str
    default: object
    is_optional: bool


def declare_unhashed(*, default: Any = None) -> Any:
    """Declare a keyword-only field, such as a source span, that equality, content keys and files ignore."""
    return field(default=default, compare=False, repr=False, kw_only=True)


def declare_stored_as(stored_name: str, *, default: Any = MISSING, kw_only: bool = False) -> Any:
    """Declare a field that files and content keys call `stored_name`, whatever its attribute is called."""
    return field(default=default, kw_only=kw_only, metadata={_STORED_NAME_METADATA: stored_name})


def declare_added(*, default: Any, kw_only: bool = False) -> Any:
    """Declare a field that files omit while it has its `default`, so that adding it changes no file's bytes."""
    return field(default=default, kw_only=kw_only, metadata={_IS_OPTIONAL_METADATA: True})


@dataclass_transform(frozen_default=True, field_specifiers=(field, declare_unhashed, declare_stored_as, declare_added))
def record[T](stored_name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that declares a frozen record, which files and content keys call `stored_name`."""

    def declare_record(cls: type[T]) -> type[T]:
        record_type = dataclass(frozen=True)(cls)
        register_type(record_type, stored_name)
        return record_type

    return declare_record


def register_type(cls: type, stored_name: str, key_suffix: str = "") -> None:
    """Register the dataclass `cls` under `stored_name`.

    `key_suffix`, such as a plug-in's version, is part of its instances' content keys but not of their JSON.
    """
    registered_type = _RECORDS.setdefault(stored_name, cls)
    assert registered_type is cls, f"two types are stored as {stored_name}"
    _STORED_NAMES[cls] = stored_name
    _KEY_SUFFIXES[cls] = key_suffix


def to_json(value: object) -> Any:
    """Convert `value`, a nesting of records, tuples and scalars, to the types that `json.dumps` accepts."""
    if isinstance(value, tuple):
        return [to_json(element) for element in value]
    if value is None or isinstance(value, str | int | float):
        return value
    cls: type = type(value)
    content = {_TYPE_KEY: _STORED_NAMES[cls]}
    for stored_name, stored_field in _get_stored_fields(cls).items():
        field_value = getattr(value, stored_field.attribute)
        if not (stored_field.is_optional and field_value == stored_field.default):
            content[stored_name] = to_json(field_value)
    return content


def from_json(value: Any, resolve_type: Callable[[str], type] = _RECORDS.__getitem__) -> Any:
    """Rebuild the records, tuples and scalars that `to_json` converted.

    Args:
        value: Parsed JSON.
        resolve_type: Called with each stored type name that is not registered yet, such as a plug-in's.

    Raises:
        KeyError: If a type or a field is unknown.
        TypeError: If a required field is missing.
    """
    if isinstance(value, list):
        return tuple(from_json(element, resolve_type) for element in value)
    if not isinstance(value, dict):
        return value
    cls = _RECORDS.get(value[_TYPE_KEY]) or resolve_type(value[_TYPE_KEY])
    stored_fields = _get_stored_fields(cls)
    arguments = {
        stored_fields[stored_name].attribute: from_json(content, resolve_type)
        for stored_name, content in value.items()
        if stored_name != _TYPE_KEY
    }
    return cls(**arguments)


def compute_content_key(*values: object) -> str:
    """Return a 32-digit hexadecimal hash of records, tuples and scalars that is the same in every process.

    Fields at their defaults are omitted, so adding a field to a record changes no key.
    """
    return hashlib.sha256(json.dumps(_to_key_content(values)).encode()).hexdigest()[:32]


def _to_key_content(value: object) -> object:
    """Convert `value` to the JSON that its content key hashes: type names and the fields that differ from defaults."""
    if isinstance(value, tuple):
        return [_to_key_content(element) for element in value]
    if value is None or isinstance(value, str | int | float):
        return value
    cls: type = type(value)
    changed_fields = {}
    for stored_name, (attribute, default, _) in _get_stored_fields(cls).items():
        field_value = getattr(value, attribute)
        if field_value != default:
            changed_fields[stored_name] = _to_key_content(field_value)
    return [_STORED_NAMES[cls] + _KEY_SUFFIXES[cls], changed_fields]


@cache
def _get_stored_fields(cls: type) -> dict[str, _StoredField]:
    """Return the fields of `cls` that files and content keys hold, by their stored names."""
    return {
        definition.metadata.get(_STORED_NAME_METADATA, definition.name): _StoredField(
            definition.name, definition.default, _IS_OPTIONAL_METADATA in definition.metadata
        )
        for definition in fields(cls)
        if definition.compare
    }
