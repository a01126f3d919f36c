"""An end-to-end withdrawal, and a byte-level search of every store for data of the withdrawn records."""

import hashlib
import io
import json
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq

import diptych
from diptych.data.images.decoding import decode_image
from diptych.data.images.near_duplicates import compute_signature
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.registry.resolution import resolve_version

WITHDRAWN_GROUP = "patient-90417"
UNIQUE_SENTENCES = ("Quixotic zephyr noted.", "Vexed jackdaw noted.")
# Fine-tuning makes the classifier step cache the features of augmented views.
OVERRIDES = {"train.epochs": 2, "classifier.tuned_stages": 1, "classifier.augmented_views": 2}


def write_dataset(directory, kind):
    """Write a sample whose first records form WITHDRAWN_GROUP, one per unique sentence, and return their rows."""
    write_sample = {"report": write_report_sample, "procedure": write_procedure_sample}[kind]
    manifest_path = write_sample(directory, records=40, size=48) / "manifest.jsonl"
    rows = [json.loads(line) for line in manifest_path.read_bytes().splitlines()]
    for index, row in enumerate(rows):
        row["group"] = f"other-{index}"
    group_rows = rows[: len(UNIQUE_SENTENCES)]
    for row, sentence in zip(group_rows, UNIQUE_SENTENCES, strict=True):
        row["group"] = WITHDRAWN_GROUP
        if kind == "report":
            row["text"] = sentence
        else:
            row["steps"][0] = sentence
    manifest_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return group_rows


def collect_version_patterns(model, record_ids):
    """Return the byte strings in a version that derive from these records, by category."""
    patterns = defaultdict(list)
    version_directory = resolve_version(model).download_and_verify()
    for modality in ("images", "texts"):
        for row in pq.read_table(version_directory / f"export/{modality}.parquet").to_pylist():
            if row["id"] in record_ids:
                patterns[f"{modality} vector"].append(np.float32(row["embedding"]).tobytes())
                patterns[f"{modality} state"].append(row["state"])
    for file_name in ("model.safetensors", "classifier.safetensors"):
        patterns["weights"].append((version_directory / "model" / file_name).read_bytes())
    return patterns


def collect_cache_patterns(images, files):
    """Return the cached features of `images` and of the unique sentences, by category. `files` maps paths to bytes."""
    categories_by_key = {}
    for sentence in UNIQUE_SENTENCES:
        categories_by_key |= dict.fromkeys([sentence.lower(), f"0{sentence}"], "text features")
    for image in images:
        digest = hashlib.sha256(image).hexdigest()
        categories_by_key[digest] = "image features"
        view_keys = [f"{digest}/{view_index}/{allow_flips}" for view_index in (1, 2) for allow_flips in (False, True)]
        categories_by_key |= dict.fromkeys(view_keys, "augmented features")
    categories = {hashlib.sha256(key.encode()).digest(): category for key, category in categories_by_key.items()}

    patterns = defaultdict(list)
    for path, content in files.items():
        if path.endswith(".keys.npy"):
            key_digests = np.load(io.BytesIO(content))["key"].tolist()
            features = np.load(io.BytesIO(files[path.replace(".keys.", ".rows.")]))
            for key_digest, feature in zip(key_digests, features, strict=True):
                if key_digest in categories:
                    patterns[categories[key_digest]].append(feature.tobytes())
    assert patterns.keys() == {"text features", "image features", "augmented features"}
    return patterns


def collect_patterns(model, data_directory, group_rows, files):
    """Return every byte string that a purge of WITHDRAWN_GROUP must erase, by category."""
    images = [(data_directory / path).read_bytes() for row in group_rows for path in row["images"]]
    return {
        "group": [WITHDRAWN_GROUP.encode()],
        "text": [sentence.encode() for sentence in UNIQUE_SENTENCES],
        "image": images,
        "signature": [compute_signature(decode_image(image, 64)) for image in images],
        **collect_version_patterns(model, [row["id"] for row in group_rows]),
        **collect_cache_patterns(images, files),
    }


def read_directories(*directories):
    return {str(path): path.read_bytes() for root in directories for path in root.rglob("*") if path.is_file()}


def find_patterns(patterns, files):
    """Return the paths that contain each pattern, by category and index. Parquet is also searched decompressed."""
    matches = defaultdict(list)
    for path, content in files.items():
        if path.endswith(".parquet"):
            columns = pq.ParquetFile(io.BytesIO(content)).read().columns
            cells = (cell for column in columns for cell in column.to_pylist() if isinstance(cell, bytes | str))
            content += b"".join(cell if isinstance(cell, bytes) else cell.encode() for cell in cells)
        for category, values in patterns.items():
            for index, value in enumerate(values):
                if value in content:
                    matches[category, index].append(path)
    return dict(matches)


def check_complete_withdrawal(*, name, data_source, data_directory, group_rows, config_file, archive, read_stores):
    """Train, withdraw WITHDRAWN_GROUP, retrain, retire and purge, and assert that none of its data remains.

    Args:
        name: The model's name.
        data_source: The dataset's location for `diptych.run`: `data_directory` or a copy of it.
        data_directory: The local directory that `write_dataset` wrote.
        group_rows: The result of `write_dataset`.
        config_file: The config for `diptych.run`.
        archive: The value of `lineage.archive`.
        read_stores: A function that returns the bytes of every stored file, by path.
    """

    def run_pipeline():
        return diptych.run(
            data_source, name=name, config=config_file, overrides=OVERRIDES | {"lineage.archive": archive}
        )

    run_pipeline()
    diptych.promote(name, 1, override=True, reason="too few records for the gate")
    patterns = collect_patterns(f"{name}/1", data_directory, group_rows, read_stores())
    diptych.withdraw(WITHDRAWN_GROUP)
    retrained_version = run_pipeline()["version"]
    diptych.promote(name, 2, override=True, reason="the champion was fitted on withdrawn records")
    diptych.retire(name, 1)
    assert len(find_patterns(patterns, read_stores())) == sum(map(len, patterns.values()))
    assert not diptych.withdrawals()["complete"]

    result = diptych.purge()
    assert (result["errors"], result["data_to_purge"], result["complete"]) == ([], [], True)
    assert find_patterns(patterns, read_stores()) == {}
    reports = {model: diptych.verify(model) for model in (f"{name}/1", f"{name}/2", f"{name}-classifier/1")}
    for report in reports.values():
        assert report["problems"] == []
    purge_notes = [note for note in reports[f"{name}/1"]["notes"] if "purged" in note["message"]]
    assert {note["part"] for note in purge_notes} == {"files", "runs", "classifier", "data"}
    assert len(diptych.load(name).search("noted", k=3)["results"]) == 3

    # The source still has the records. The next run must reuse the retrained steps, and store none of the records.
    assert run_pipeline()["version"] == retrained_version
    assert find_patterns(patterns, read_stores()) == {}
    assert diptych.purge()["purged"] == []
