"""Finds the records that are held out from a model's training data."""

import re
from collections import Counter
from collections.abc import Sequence

from diptych.data.copies import compute_sharing_limit
from diptych.data.dataset import hash_text
from diptych.data.images.near_duplicates import count_matches
from diptych.data.images.scanning import BLANK_SIGNATURE, load_signatures
from diptych.data.pseudonyms import compute_group_keys, normalize_group
from diptych.data.records import ImageRef, Record
from diptych.data.snapshot import Snapshot

_MIN_ID_COLLISIONS = 10
_SERIAL_NUMBER = re.compile(r"\D*(\d{1,9})")


def filter_held_out_records(records: Sequence[Record], *snapshots: Snapshot) -> list[Record]:
    """Return the records that overlap no train or val row of `snapshots`, in their order.

    A record is dropped if such a row has its image, a near-duplicate of it, or its group, or is a re-export of the
    same record. An equal id or an equal text alone does not count, and neither does a template such as a logo.
    """
    snapshot_images = [
        ImageRef(digest) for snapshot in snapshots for row in snapshot.frame["image_sha256s"] for digest in row
    ]
    images = snapshot_images + [image for record in records for image in record.images]
    leaked_indices: set[int] = set()
    for snapshot in snapshots:
        signatures = load_signatures(images, snapshot.decoder_version)
        leaked_indices |= _match_images(records, snapshot, signatures) | _match_identities(records, snapshot)
    return [record for index, record in enumerate(records) if index not in leaked_indices]


def _match_images(records: Sequence[Record], snapshot: Snapshot, signatures: dict[str, bytes]) -> set[int]:
    """Return the indices of the records that have an image of a train or val row, or a near-duplicate of one."""
    is_fitted = snapshot.frame["split"] != "test"
    fitted_rows = snapshot.frame[is_fitted]
    exact_counts = Counter(digest for digests in fitted_rows["image_sha256s"] for digest in set(digests))
    # Cached signatures are preferred: they are more precise, and also exist for snapshots without perceptual hashes.
    references = [signatures[digest] for digest in exact_counts if signatures.get(digest)]
    phashes = {
        digest: phash
        for row in fitted_rows.itertuples()
        for digest, phash in zip(row.image_sha256s, row.image_phashes, strict=False)
        if phash and digest not in signatures
    }
    digests = {
        image.sha256 for record in records for image in record.images if signatures.get(image.sha256) != BLANK_SIGNATURE
    }
    queries = [digest for digest in digests if digest in signatures and digest not in exact_counts]
    counts, strict_counts = count_matches([signatures[digest] for digest in queries], references, [*phashes.values()])

    test_rows = snapshot.frame[~is_fitted]
    test_counts = Counter(digest for row in test_rows["image_sha256s"] for digest in set(row))
    # Validation has already separated test images from merely similar ones, if the snapshot has perceptual hashes.
    validated_digests = test_counts.keys() if snapshot.has_perceptual_hashes else set()
    sharing_limit = compute_sharing_limit(len(snapshot.frame))
    frequent_digests = {digest for digest, count in exact_counts.items() if count + test_counts[digest] > sharing_limit}
    matched_digests = digests & exact_counts.keys()
    for digest, count, strict_count in zip(queries, counts, strict_counts, strict=True):
        if count + test_counts[digest] > sharing_limit:
            frequent_digests.add(digest)
        if strict_count or (0 < count <= sharing_limit and digest not in validated_digests):
            matched_digests.add(digest)

    def is_matched(record: Record) -> bool:
        record_digests = {image.sha256 for image in record.images} & digests
        # A frequent image is ignored as a template, unless the record has no other image.
        return bool(matched_digests & (record_digests - frequent_digests or record_digests))

    return {index for index, record in enumerate(records) if is_matched(record)}


def _match_identities(records: Sequence[Record], snapshot: Snapshot) -> set[int]:
    """Return the indices of the records that are a re-export of a train or val row, or are in the group of one."""
    frame = snapshot.frame
    rows_by_id = {row.id: row for row in frame.itertuples()}
    same_id_rows = {index: rows_by_id[record.id] for index, record in enumerate(records) if record.id in rows_by_id}
    same_content_rows = {
        index: row
        for index, row in same_id_rows.items()
        if row.text_sha256 == hash_text(records[index])
        or row.image_sha256s == [image.sha256 for image in records[index].images]
    }
    # Templated reports make a few colliding ids match by chance. In a re-export, most colliding ids match.
    is_reexport = 2 * len(same_content_rows) > len(same_id_rows)
    reexported_indices = {index for index, row in same_content_rows.items() if is_reexport and row.split != "test"}

    groups = {record.group for record in records if record.group}
    if not is_reexport and len(same_id_rows) >= _MIN_ID_COLLISIONS:
        # The source numbers its records independently, so its serial numbers for groups are unrelated too.
        groups = {group for group in groups if not is_serial_number(group, max(len(records), len(frame)))}
    fitted_keys = set(frame["group_key"][frame["split"] != "test"].dropna())
    fitted_groups = {normalize_group(group) for group in groups if fitted_keys & compute_group_keys(group)}
    # A re-exported record also identifies its group when the secret has changed, and no group key matches.
    fitted_groups.update(normalize_group(group) for index in reexported_indices if (group := records[index].group))
    return reexported_indices | {
        index for index, record in enumerate(records) if record.group and normalize_group(record.group) in fitted_groups
    }


def is_serial_number(group: str, record_count: int) -> bool:
    """Return whether `group` is a number up to `record_count`, with any prefix. Unrelated sources reuse those."""
    match = _SERIAL_NUMBER.fullmatch(normalize_group(group))
    return match is not None and int(match[1]) <= record_count
