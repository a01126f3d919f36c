"""Migrations of stored configs. `Config` rejects unknown keys, so renaming or removing a setting needs one here.

A document that stores settings also stores `CONFIG_FORMAT_VERSION`. A user's own config file is never migrated.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from diptych.utils.documents import Document, migrate_document


@dataclass(frozen=True)
class ConfigMigration:
    """The differences between two consecutive config formats. Keys are dotted, as in `--set`.

    Args:
        renamed: The new key of each old key, or None for a setting that was removed.
        added: For each new setting whose default changes behavior, the value that keeps the earlier behavior.
    """

    renamed: Mapping[str, str | None] = field(default_factory=dict)
    added: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, settings: Document) -> Document:
        settings = deepcopy(settings)
        for old_key, new_key in self.renamed.items():
            section, name = _get_section(settings, old_key)
            if name not in section:
                continue
            value = section.pop(name)
            if new_key is not None:
                section, name = _get_section(settings, new_key, create=True)
                section[name] = value
        for key, value in self.added.items():
            section, name = _get_section(settings, key, create=True)
            section.setdefault(name, value)
        return settings


CONFIG_MIGRATIONS = (
    ConfigMigration(added={"data.hash_path_ids": False}),
    # A version's source is read again to verify it and to show its records.
    ConfigMigration(added={"data.missing_values": [], "data.on_ambiguous_list": "infer", "data.quoting": "csv"}),
)
CONFIG_FORMAT_VERSION = len(CONFIG_MIGRATIONS) + 1


def migrate_config(settings: Document, stored_format: int) -> Document:
    """Return a stored config in the current format. Raises InputError if a later release wrote it."""
    return migrate_document(settings, stored_format, CONFIG_MIGRATIONS, "The stored config")


def migrate_config_section(name: str, settings: Document, stored_format: int) -> Document:
    """Return the section `name` of a config, which was stored without the others, in the current format."""
    return migrate_config({name: settings}, stored_format)[name]


def _get_section(settings: Document, key: str, create: bool = False) -> tuple[Document, str]:
    """Return the dictionary that contains a dotted key, and the key's last component."""
    *section_names, name = key.split(".")
    for section_name in section_names:
        settings = settings.setdefault(section_name, {}) if create else settings.get(section_name, {})
    return settings, name
