"""Stored documents: each kind has its own format number, and migrations from every earlier one."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diptych.errors import InputError
from diptych.utils.files import write_atomically

Document = dict[str, Any]
Migration = Callable[[Document], Document]


@dataclass(frozen=True)
class DocumentFormat:
    """One kind of JSON document. Migrations run in memory on read, so stored files and their checksums never change.

    Args:
        file_name: The document's name within its directory.
        migrations: `migrations[i]` converts format i + 1 to format i + 2. Appending one raises the format number.
    """

    file_name: str
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, directory: Path, document: Document) -> None:
        """Write `document` atomically, in the current format."""
        with write_atomically(directory / self.file_name) as temporary_path:
            temporary_path.write_text(self.serialize(document), encoding="utf-8")

    def serialize(self, document: Document) -> str:
        """Return `document` as JSON text in the current format."""
        return json.dumps({"format": self.version, **document}, indent=1, ensure_ascii=False, allow_nan=False)

    def read(self, directory: Path) -> Document:
        """Return the document in `directory` in the current format. Raises InputError if a later release wrote it."""
        return self.parse((directory / self.file_name).read_bytes())

    def parse(self, content: bytes | str) -> Document:
        """Return a serialized document in the current format. Raises InputError if a later release wrote it."""
        document = json.loads(content)
        return migrate_document(document, document.pop("format"), self.migrations, self.file_name)


def migrate_document(document: Document, stored_version: int, migrations: Sequence[Migration], name: str) -> Document:
    """Apply the migrations that follow `stored_version`.

    Raises:
        InputError: `stored_version` is later than the last migration's result. The message calls the document `name`.
    """
    if stored_version > len(migrations) + 1:
        raise InputError(
            f"{name} has format {stored_version}, and this release reads up to {len(migrations) + 1}. Upgrade Diptych."
        )
    for migration in migrations[stored_version - 1 :]:
        document = migration(document)
    return document
