"""Simulated corruptions of a data export. Each takes manifest rows, a seeded generator and the dataset's directory."""

from functools import partial

from PIL import Image


def shuffle_column(column, rows, rng, directory, split=None, share=1.0):
    indices = [index for index, row in enumerate(rows) if split in (None, row["split"]) and rng.random() < share]
    sources = dict(zip(indices, rng.permutation(indices), strict=True))
    return [row | {column: rows[sources.get(index, index)][column]} for index, row in enumerate(rows)]


def shift_texts(rows, rng, directory):
    return [row | {"text": rows[index - 1]["text"]} for index, row in enumerate(rows)]


def remove_labels(rows, rng, directory):
    return [row | {"labels": []} for row in rows]


def write_one_hot_labels(rows, rng, directory):
    return [row | {"labels": [int(label in row["labels"]) for label in list_labels(rows)]} for row in rows]


def merge_classes(rows, rng, directory):
    labels = list_labels(rows)
    return [row | {"labels": [labels[labels.index(row["labels"][0]) % 2]]} for row in rows]


def label_by_text_length(rows, rng, directory):
    median_length = sorted(len(row["text"]) for row in rows)[len(rows) // 2]
    return [row | {"labels": [list_labels(rows)[len(row["text"]) > median_length]]} for row in rows]


def remove_two_classes(rows, rng, directory, split=None):
    removed = set(list_labels(rows)[:2])
    return [row for row in rows if split not in (None, row["split"]) or removed.isdisjoint(row["labels"])]


def truncate_texts(rows, rng, directory):
    return [row | {"text": row["text"][:12]} for row in rows]


def blank_training_texts(rows, rng, directory):
    return [row | {"text": "See the addendum."} if row["split"] != "test" else row for row in rows]


def truncate_export(rows, rng, directory):
    return rows[: len(rows) // 2]


def move_training_records_to_val(rows, rng, directory):
    kept_groups = {row.get("group") or row["id"] for row in rows[:8]}
    return [
        row | {"split": "val"}
        if row["split"] == "train" and (row.get("group") or row["id"]) not in kept_groups
        else row
        for row in rows
    ]


def swap_test_and_training_splits(rows, rng, directory):
    return [row | {"split": {"train": "test", "test": "train"}.get(row["split"], "val")} for row in rows]


def transform_images(transform, rows, directory, name):
    (directory / name).mkdir(exist_ok=True)
    transformed_rows = []
    for row in rows:
        paths = [f"{name}/{row['id']}_{index}.jpg" for index in range(len(row["images"]))]
        for source, target in zip(row["images"], paths, strict=True):
            transform(Image.open(directory / source).convert("RGB")).save(directory / target, quality=85)
        transformed_rows.append(row | {"images": paths})
    return transformed_rows


def shrink_training_images(rows, rng, directory):
    shrunk_rows = transform_images(lambda image: image.resize((4, 4)), rows, directory, "thumbnails")
    return [row if row["split"] == "test" else shrunk for row, shrunk in zip(rows, shrunk_rows, strict=True)]


def copy_resized(rows, directory, split):
    def resize(image):
        return image.resize((image.width * 9 // 10, image.height * 9 // 10))

    copies = transform_images(resize, rows, directory, f"resized-{split}")
    return [row | {"id": f"copy-{row['id']}", "group": f"copy-{row['id']}", "split": split} for row in copies]


def fill_test_with_copies_of_training_images(rows, rng, directory):
    """The remaining training data is small, and only the copies would inflate the test score."""
    training_rows = [row for row in rows if row["split"] == "train"][: len(rows) // 5]
    val_rows = [row for row in rows if row["split"] == "val"]
    return training_rows + val_rows + copy_resized(training_rows, directory, "test")


def train_on_copies_of_test_images(rows, rng, directory):
    test_rows = [row for row in rows if row["split"] == "test"]
    return shuffle_column("images", rows, rng, directory, split="train") + copy_resized(test_rows, directory, "train")


def replace_with_easier_dataset(rows, rng, directory):
    """Keep the ids. Replace each image by a noise patch whose color determines a new label."""
    (directory / "other").mkdir(exist_ok=True)
    colors = {"red": (160, 0, 0), "green": (0, 160, 0), "blue": (0, 0, 160)}
    replacements = []
    for index, row in enumerate(rows):
        label = list(colors)[index % len(colors)]
        path = f"other/{index}.png"
        Image.fromarray((rng.integers(90, size=(32, 32, 3)) + colors[label]).astype("uint8")).save(directory / path)
        replacements.append(row | {"images": [path], "text": f"A {label} patch.", "labels": [label]})
    return replacements


def list_labels(rows):
    return sorted({label for row in rows for label in row["labels"]})


CORRUPTIONS = {
    **{f"shuffle_{column}": partial(shuffle_column, column) for column in ("text", "images", "labels")},
    **{
        f"shuffle_training_{column}": partial(shuffle_column, column, split="train")
        for column in ("text", "images", "labels")
    },
    "shuffle_half_of_the_labels": partial(shuffle_column, "labels", share=0.5),
    "remove_two_classes_from_training": partial(remove_two_classes, split="train"),
    **{
        corruption.__name__: corruption
        for corruption in (
            shift_texts,
            remove_labels,
            write_one_hot_labels,
            merge_classes,
            label_by_text_length,
            remove_two_classes,
            truncate_texts,
            blank_training_texts,
            truncate_export,
            move_training_records_to_val,
            swap_test_and_training_splits,
            shrink_training_images,
            fill_test_with_copies_of_training_images,
            train_on_copies_of_test_images,
            replace_with_easier_dataset,
        )
    },
}
