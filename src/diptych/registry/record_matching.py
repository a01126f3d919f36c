"""The rule that decides which records belong to a subject. Runs, searches, `withdraw` and `trace` all apply it.

A record matches by the subject's id or group key, or by its content. A template (an image or a text that unrelated
records share) identifies no subject, nor does a text without a matching id, image or near-duplicate image.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, Self

from diptych.data.dataset import hash_text
from diptych.data.images.near_duplicates import compute_perceptual_hashes
from diptych.data.images.scanning import load_signatures
from diptych.data.pseudonyms import compute_group_key, compute_group_keys, normalize_group, uses_current_secret
from diptych.data.records import Record

SNAPSHOT_COLUMNS = ["id", "split", "group_key", "image_sha256s", "text_sha256"]
PHASH_COLUMN = "image_phashes"

_EMPTY_TEXT_SHA256 = hash_text(Record(""))
# An owner is a group, or an ungrouped record. The limit allows an original and one re-export: a text with more owners,
# or an image whose owners have more distinct texts, is a template.
_MAX_OWNER_COUNT = 2
# A group with more unmatched records per matched record is a site id or a placeholder value, not a patient id.
_MAX_UNMATCHED_RATIO = 10
# The expected Hamming distance between 128-bit perceptual hashes at the cosine `NEAR_DUPLICATE_THRESHOLD`.
_MAX_PHASH_DISTANCE = 16


@dataclass(frozen=True, slots=True)
class RecordRow:
    """The identifiers and content hashes of one record."""

    id: str
    split: str | None
    group: str | None
    """Equal for the rows of one group in one table."""
    group_keys: Collection[str]
    images: frozenset[str]
    """The SHA-256 of each readable image."""
    text: str | None


class RecordTable:
    """The rows of a snapshot or a dataset, with inverted indexes from each identifier and hash to row indices.

    `load_phashes` maps a row index to its images' perceptual hashes by SHA-256. That of a blank image is None.
    """

    def __init__(self, rows: Iterable[RecordRow], load_phashes: Callable[[int], Mapping[str, str | None]]) -> None:
        self.rows = list(rows)
        self.load_phashes = load_phashes
        self.by_id = self._build_index(lambda row: [row.id])
        self.by_group = self._build_index(lambda row: [row.group])
        self.by_group_key = self._build_index(lambda row: row.group_keys)
        self.by_hash = self._build_index(lambda row: [*row.images, row.text])

    @classmethod
    def from_columns(cls, columns: Any) -> Self:
        """Build a table from a mapping or a DataFrame with SNAPSHOT_COLUMNS, and PHASH_COLUMN if it was stored."""
        values = zip(*(columns[name] for name in SNAPSHOT_COLUMNS), strict=True)
        rows = [
            _build_row(record_id, split, key, [key], images, text) for record_id, split, key, images, text in values
        ]
        sha256s = list(columns["image_sha256s"])
        phashes = list(columns.get(PHASH_COLUMN, [None] * len(rows)))
        return cls(rows, lambda index: dict(zip(sha256s[index], phashes[index] or (), strict=False)))

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> Self:
        """Build a table from a dataset's records. Their groups are keyed with the group secret."""
        keys = {group: compute_group_keys(group) for group in {record.group for record in records} if group}
        rows = (
            _build_row(
                record.id,
                record.split,
                normalize_group(record.group) if record.group else None,
                keys.get(record.group or "", ()),
                [image.sha256 for image in record.images],
                hash_text(record),
            )
            for record in records
        )
        return cls(rows, lambda index: _compute_phashes(records[index]))

    @cached_property
    def by_id_key(self) -> dict[str, list[int]]:
        return self._build_index(lambda row: [compute_group_key(row.id)])

    def get_owner_images(self, index: int, by_group: bool) -> frozenset[str]:
        """Return the images of a row's owner: its group if `by_group` and it has one, otherwise the row itself."""
        row = self.rows[index]
        if by_group and row.group:
            return frozenset().union(*(self.rows[member].images for member in self.by_group[row.group]))
        return row.images

    def is_template(self, digest: str, by_group: bool) -> bool:
        """Return whether unrelated owners share the image or text with this hash, as opposed to copies of one."""
        indices = self.by_hash.get(digest, [])
        owners = {(by_group and self.rows[index].group) or index: index for index in indices}
        if len(owners) < 2:
            return False
        rows = [self.rows[index] for index in owners.values()]
        if rows[0].text == digest:
            return len(rows) > _MAX_OWNER_COUNT or rows[0].images.isdisjoint(rows[1].images)
        if len({row.text for row in rows}) > _MAX_OWNER_COUNT:
            return True
        # One ungrouped record may be a copy of a part of a group. Two groups need more than one image in common.
        min_overlap = 2 if by_group and all(row.group for row in rows) else 1
        image_sets = {self.get_owner_images(index, by_group) for index in owners.values()}
        return not all(
            len(smaller) >= min_overlap and smaller <= larger
            for smaller, larger in combinations(sorted(image_sets, key=len), 2)
        )

    def _build_index(self, get_keys: Callable[[RecordRow], Iterable[str | None]]) -> dict[str, list[int]]:
        inverted_index = defaultdict(list)
        for index, row in enumerate(self.rows):
            for key in filter(None, get_keys(row)):
                inverted_index[key].append(index)
        return dict(inverted_index)


@dataclass(frozen=True)
class ContentHashes:
    """The hashes of a subject's images and texts, and the subset of them that are templates."""

    images: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()
    templates: frozenset[str] = frozenset()
    phashes: frozenset[str] = frozenset()
    """The perceptual hashes of the images, in hexadecimal."""

    @classmethod
    def from_rows(cls, table: RecordTable, indices: Collection[int], by_group: bool) -> Self:
        images = frozenset().union(*(table.rows[index].images for index in indices))
        texts = frozenset(filter(None, (table.rows[index].text for index in indices)))
        phashes = {digest: phash for index in indices for digest, phash in table.load_phashes(index).items()}
        templates = {digest for digest in images | texts if table.is_template(digest, by_group)}
        templates.update(digest for digest, phash in phashes.items() if phash is None)
        return cls(images, texts, frozenset(templates), frozenset(filter(None, phashes.values())))

    def __or__(self, other: "ContentHashes") -> "ContentHashes":
        return ContentHashes(
            self.images | other.images,
            self.texts | other.texts,
            self.templates | other.templates,
            self.phashes | other.phashes,
        )


@dataclass(frozen=True)
class Subject:
    """A record, a group or an image, with everything that identifies it."""

    is_group: bool = False
    model: str | None = None
    """The only model in which `record_id`, `id_keys` and `group_keys` apply. None means every model."""
    record_id: str | None = None
    id_keys: Collection[str] = ()
    group_keys: Collection[str] = ()
    image: str | None = None
    members: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The ids of its records, by model."""
    verify_members: bool = True
    """Whether a member's id stops matching when it names other content, as after a renumbering."""
    content: ContentHashes = ContentHashes()
    load_sources: Callable[[], Iterable[RecordTable]] = tuple
    """Load the snapshots that `content` came from. They show which other images belong to another subject."""

    def match_identifiers(self, name: str, table: RecordTable) -> set[int]:
        """Return the indices of the rows of the model `name` that carry the subject's id, group key or image."""
        matches = _find_indices(table.by_hash, [self.image])
        if not self.verify_members:
            matches |= _find_indices(table.by_id, self.members.get(name, ()))
        if self.model in (None, name):
            matches |= _find_indices(table.by_id, [self.record_id]) | _find_indices(table.by_group_key, self.group_keys)
            if id_keys := list(filter(uses_current_secret, self.id_keys)):
                matches |= _find_indices(table.by_id_key, id_keys)
        return matches

    def match(self, name: str, table: RecordTable) -> set[int]:
        """Return the indices of all the subject's rows in a table of the model `name`."""
        identified = self.match_identifiers(name, table)
        copies = self._match_content(table) - identified
        members = _find_indices(table.by_id, self.members.get(name, ())) - identified - copies
        matches = identified | copies | {index for index in members if not self._is_reassigned(table.rows[index])}
        if self.is_group:
            for group in filter(None, {table.rows[index].group for index in copies}):
                matches |= self._expand_group(table, set(table.by_group[group]), matches)
        return matches

    def _match_content(self, table: RecordTable) -> set[int]:
        content = self.content
        distinctive = {
            digest
            for digest in (content.images | content.texts) - content.templates
            if not table.is_template(digest, self.is_group)
        }
        member_ids = set().union(*self.members.values())
        matches = set()
        for index in _find_indices(table.by_hash, content.images) | _find_indices(table.by_id, member_ids):
            row = table.rows[index]
            # A complete copy matches even if the table repeats its content. So does a member id with no readable image.
            is_complete_copy = row.images <= content.images and (row.id in member_ids or row.images - content.templates)
            if (
                not distinctive.isdisjoint(row.images)
                or row.text in distinctive
                or (is_complete_copy and row.text in content.texts)
            ):
                matches.add(index)
        # Scans of different patients can be similar, so a near-duplicate matches only with the subject's text.
        same_text = _find_indices(table.by_hash, distinctive & content.texts) - matches
        return matches | {index for index in same_text if self._has_near_duplicate(table, index)}

    def _has_near_duplicate(self, table: RecordTable, index: int) -> bool:
        return any(
            (int(expected, 16) ^ int(actual, 16)).bit_count() <= _MAX_PHASH_DISTANCE
            for actual in filter(None, table.load_phashes(index).values())
            for expected in self.content.phashes
        )

    def _is_reassigned(self, row: RecordRow) -> bool:
        """Return whether a row with a member's id is another record. New image bytes alone may be a recompression."""
        if not (row.images and self.content.images) or row.images <= self.content.images:
            return False
        return (row.text is not None and row.text not in self.content.texts) or self._is_unrelated(
            row, require_group=False
        )

    def _expand_group(self, table: RecordTable, group: set[int], matches: set[int]) -> set[int]:
        """Return a group's unmatched rows if the group is the subject under another name."""
        unmatched = group - matches
        if len(unmatched) > _MAX_UNMATCHED_RATIO * len(group & matches):
            return set()
        return (
            set()
            if any(self._is_unrelated(table.rows[index], require_group=True) for index in unmatched)
            else unmatched
        )

    def _is_unrelated(self, row: RecordRow, require_group: bool) -> bool:
        """Return whether a source snapshot has the row's images under an owner that is not the subject."""
        subject_images = self.content.images - self.content.templates
        for source in self.load_sources():
            if row.images <= source.by_hash.keys():
                for index in _find_indices(source.by_hash, row.images - self.content.images):
                    has_owner = source.rows[index].group or not require_group
                    if has_owner and subject_images.isdisjoint(source.get_owner_images(index, self.is_group)):
                        return True
        return False


def _build_row(
    record_id: str, split: str | None, group: str | None, keys: Collection[str], images: Iterable[str], text: str
) -> RecordRow:
    readable_images = frozenset(filter(None, images))
    return RecordRow(record_id, split, group, keys, readable_images, None if text == _EMPTY_TEXT_SHA256 else text)


def _compute_phashes(record: Record) -> dict[str, str | None]:
    images = [image for image in record.images if image.sha256]
    signatures = load_signatures(images)
    # Earlier withdrawals and snapshots have the hashes of decoder version 1.
    for digest, signature in load_signatures(images, decoder_version=1).items():
        if signature and signature != signatures.get(digest):
            signatures[f"{digest}/v1"] = signature
    return {
        digest: compute_perceptual_hashes([signature])[0] if signature else None
        for digest, signature in signatures.items()
    }


def _find_indices(inverted_index: Mapping[str, list[int]], keys: Iterable[str | None]) -> set[int]:
    return {index for key in filter(None, keys) for index in inverted_index.get(key, ())}
