"""Cross-validate presets and simple baselines on the same folds. The test split is never read.

python benchmarks/quality.py DATA [--folds 3] [--system default --system "classic seed=1"] [--ablate]

The folds partition train and val together. A seventh of the remaining groups is the validation split of every system.
"""

import argparse
import random
import shutil
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from ablations import ABLATIONS
from baselines import Baselines, score_similarities

from diptych.config import Config
from diptych.config.loading import resolve_config
from diptych.data.dataset import Dataset
from diptych.data.readers.loader import read_dataset
from diptych.data.records import MODALITIES
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.sources import resolve_checkpoints
from diptych.evaluation.bootstrap import Bootstrap
from diptych.evaluation.evaluator import score_records
from diptych.evaluation.metrics import average_directions, get_candidate_effects, score_queries, select_primary_metric
from diptych.evaluation.relevance import Relevance
from diptych.retrieval.embedder import Embedder
from diptych.training.steps.classifier import train_classifier
from diptych.training.steps.features import extract_features
from diptych.training.steps.train import train_model
from diptych.training.steps.vocabulary import build_vocabulary
from diptych.utils.files import hash_json


class ResultTables:
    """Per-query scores and candidate effects over all folds, by table title and row name."""

    def __init__(self, metric):
        self.metric = metric
        self.baseline_names = set()
        self._scores = defaultdict(lambda: defaultdict(list))
        self._effects = defaultdict(lambda: defaultdict(list))

    def add_scores(self, title, row_name, scores):
        self._scores[title][row_name].extend(average_directions(scores, self.metric))
        self._effects[title][row_name].extend(get_candidate_effects(scores, self.metric))

    def print_markdown(self, bootstrap, default_reference):
        """Compare each row with its table's best baseline, or with `default_reference` if the table has none."""
        for title, rows in self._scores.items():
            effects = self._effects[title]
            means = {name: np.mean(scores) for name, scores in rows.items()}
            reference = max(self.baseline_names & set(rows), key=means.get, default=default_reference)
            print(f"\n| {title} | Score | Gain over {reference} (95%) |\n|---|---|---|")
            for name, scores in rows.items():
                gain = bootstrap.estimate_interval(
                    np.subtract(scores, rows[reference]), effects=np.subtract(effects[name], effects[reference])
                )
                print(f"| {name} | {means[name]:.3f} | {gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}) |")


def train_system(dataset, system, work_directory, build_patch=nullcontext):
    """Return the system's `Embedder`. The steps up to the classifier are shared between systems, and never patched."""
    preset, *overrides = system.split()
    config = resolve_config(preset, None, overrides)
    shared_config = config.model_dump(include={"seed", "vocabulary", "encoders", "classifier"})
    shared_directory = work_directory / hash_json([dataset.digest, config.procedure.nodes, shared_config])
    vocabulary, features, classifier = (shared_directory / name for name in ("vocabulary", "features", "classifier"))
    if not (classifier / "classifier.safetensors").exists():
        build_vocabulary(dataset, config, vocabulary)
        extract_features(dataset, vocabulary, config, features)
        train_classifier(dataset, vocabulary, features, config, classifier, str(shared_directory / "checkpoints"))
    run_directory = work_directory / "latest"
    model_directory = run_directory / "model"
    shutil.rmtree(run_directory, ignore_errors=True)
    model_directory.mkdir(parents=True)
    checkpoints = str(run_directory / "checkpoints")
    with build_patch():
        train_model(dataset, vocabulary, features, classifier, config, model_directory, checkpoints)
    return Embedder.load(model_directory)


def iter_folds(dataset, fold_count):
    """Yield the dataset with each fold in turn as its test split. A group is never split."""
    groups = Relevance.from_records(dataset.records).groups
    ranks = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    for fold in range(fold_count):
        splits = np.where(ranks % fold_count == fold, "test", np.where(ranks // fold_count % 7 == 0, "val", "train"))
        records = (replace(record, split=str(split)) for record, split in zip(dataset.records, splits, strict=True))
        yield Dataset(records, dataset.kind)


def drop_random_item(record, field_name):
    items = list(getattr(record, field_name))
    del items[random.Random(record.id).randrange(len(items))]
    return replace(record, **{field_name: tuple(items)}, image_ingredients=())


def build_test_conditions(records):
    """Return the records unchanged and, if all have several photos and steps, with one photo or one step dropped."""
    conditions = {"Whole": records}
    if all(len(record.images) > 1 and len(record.steps) > 1 for record in records):
        conditions["A photo dropped"] = [drop_random_item(record, "images") for record in records]
        conditions["A step dropped"] = [drop_random_item(record, "steps") for record in records]
    return conditions


def score_network(embedder, records):
    """Score the network's embeddings, without score fusion."""
    embeddings = [
        embedder.model.network.encode_in_chunks(modality, embedder.build_inputs(modality, records)).numpy()
        for modality in MODALITIES
    ]
    return score_queries(*embeddings, Relevance.from_records(records), effects="map")


def evaluate_fold(fold, baselines, systems, ablations, work_directory, tables):
    test_records = fold.get_split("test")
    conditions = build_test_conditions(test_records)
    for title, records in conditions.items():
        similarities = baselines.compute_similarities(fold.get_split("train"), fold.get_split("val"), records)
        for name, matrix in similarities.items():
            tables.add_scores(title, name, score_similarities(matrix, records, effects=tables.metric))
            tables.baseline_names.add(name)
    for system in systems:
        embedder = train_system(fold, system, work_directory)
        tables.add_scores("Network alone", system, score_network(embedder, test_records))
        for title, records in conditions.items():
            evaluator = score_records(embedder, records)
            tables.add_scores(title, system, evaluator.first_stage_scores)
            if fold.kind == "procedure":
                tables.add_scores(title, f"{system}, as served", evaluator.served_scores)
            if title == "Whole" and ablations:
                tables.add_scores("Ablation", system, evaluator.first_stage_scores)
    for component, ablation in ablations.items():
        embedder = train_system(fold, f"{systems[0]} {ablation.overrides}", work_directory, ablation.build_patch)
        with ablation.build_patch():
            tables.add_scores("Ablation", f"no {component}", score_records(embedder, test_records).first_stage_scores)
            tables.add_scores("Network alone", f"no {component}", score_network(embedder, test_records))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--system", action="append", help="a preset, then any KEY=VALUE overrides")
    parser.add_argument("--ablate", action="store_true", help="also score the first system without each component")
    parser.add_argument("--work", type=Path, help="a directory that caches trained classifiers between runs")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    systems = arguments.system or ["default"]
    config = Config()
    full_dataset = read_dataset(arguments.data, config.data)
    dataset = Dataset(full_dataset.get_split("train") + full_dataset.get_split("val"), full_dataset.kind)
    primary_metric = select_primary_metric(Relevance.from_records(dataset.records), dataset.kind)
    tables = ResultTables("map" if primary_metric == "map" else "recall_at_1")
    # Not int8: a team without Diptych would not have it, and its rounding must not count against the baselines.
    baselines = Baselines(EncoderSet(resolve_checkpoints(config, dataset.kind), "bf16", 224, 0), dataset)
    ablations = ABLATIONS[dataset.kind] if arguments.ablate else {}
    test_records = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for fold in iter_folds(dataset, arguments.folds):
            test_records += fold.get_split("test")
            evaluate_fold(fold, baselines, systems, ablations, arguments.work or Path(temporary_directory), tables)
    print(f"{Path(arguments.data).name}: {tables.metric}, {len(test_records) // arguments.folds} candidates")
    tables.print_markdown(Bootstrap(Relevance.from_records(test_records).groups), default_reference=systems[0])


if __name__ == "__main__":
    main()
