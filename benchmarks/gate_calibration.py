"""How often the gate passes an ordinary retrain, and a model that is truly worse.

    python benchmarks/gate_calibration.py DATA [--preset default] [--seeds 5] [--subset 0.25]

It trains models into $DIPTYCH_HOME, so set it to a temporary directory. Existing versions are reused.

grown      The challenger has all training records, and the champion a random 80% of them.
reseeded   The same data under each seed. Every ordered pair is used as a champion and its challenger.
subset     The challenger has only the fraction --subset of the training records.
noisy      A reseeded model with embedding noise that puts its test score --loss below that of another seed.

Each pair is checked on the whole test split, and on random subsets of it. A random 80% of those records simulate the
champion's own test records, and the rest simulate new ones. The index check is skipped, since no record is lost.
"""

import argparse
import itertools
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import diptych
from diptych.config.data import DataConfig
from diptych.config.registry import GateConfig
from diptych.data.dataset import Dataset, serialize_record
from diptych.data.readers.loader import read_dataset
from diptych.evaluation.evaluator import RetrievalEvaluator, score_records, summarize_evaluation
from diptych.evaluation.metrics import average_directions, score_queries
from diptych.evaluation.paired_scores import PairedScores
from diptych.promotion.gate_checks import check_against_champion, check_challenger
from diptych.promotion.gate_data_checks import check_collapse
from diptych.registry.check_result import combine_outcomes
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import get_version, resolve_version
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.index import Index

CHAMPION_FRACTION = 0.8


@dataclass
class ModelPool:
    name: str
    dataset: Dataset
    preset: str
    overrides: list[str]

    def train_and_score(self, seed: int, share: float = 1) -> RetrievalEvaluator:
        rng = np.random.default_rng(seed)
        records = [record for record in self.dataset.records if record.split != "train" or rng.random() < share]
        state = ModelState.read(self.name)
        expected = (Dataset(records, self.dataset.kind).digest, seed)
        versions = (get_version(state, number) for number in state.versions)
        version = next((v for v in versions if (v.retrieval_metadata.data.digest, v.config.seed) == expected), None)
        if version is None:
            table = pd.DataFrame(
                serialize_record(record, [image.location for image in record.images]) for record in records
            )
            overrides = [*self.overrides, f"seed={seed}"]
            number = diptych.run(table, name=self.name, preset=self.preset, overrides=overrides)["version"]
            version = resolve_version(f"{self.name}/{number}")
        model_directory = version.download_and_verify() / "model"
        index = Index(version.root / "export", model_directory)
        return score_records(Embedder.load(model_directory), self.dataset.get_split("test"), index)


def compute_mean_score(evaluator: RetrievalEvaluator) -> float:
    scores = score_queries(*evaluator.vectors, evaluator.relevance, reranker=evaluator.reranker)
    return average_directions(scores, evaluator.metric).mean()


def add_noise(evaluator: RetrievalEvaluator, strength: float, seed: int) -> RetrievalEvaluator:
    """Move each vector by a multiple of the difference between two others, which keeps the space's covariance shape."""
    rng = np.random.default_rng(seed)
    count = len(evaluator.relevance)
    images, texts = (
        vectors + strength * (vectors[rng.permutation(count)] - vectors[rng.permutation(count)])
        for vectors in evaluator.vectors
    )
    return replace(evaluator, vectors=(images, texts))


def degrade_to_score(evaluator: RetrievalEvaluator, target_score: float, seed: int) -> RetrievalEvaluator:
    """Add as much noise as lowers the score on the whole test split to `target_score`."""

    def compute_excess(strength: float) -> float:
        return compute_mean_score(add_noise(evaluator, strength, seed)) - target_score

    return add_noise(evaluator, brentq(compute_excess, 0, 2, xtol=0.001), seed)


def pair_scores(challenger: RetrievalEvaluator, champion: RetrievalEvaluator) -> PairedScores:
    return PairedScores(
        "the champion", challenger.metric, challenger.relevance, challenger.served_scores, champion.served_scores
    )


def drop_absent_labels(evaluator: RetrievalEvaluator) -> RetrievalEvaluator:
    relevance = evaluator.relevance
    is_present = relevance.labels.any(axis=0)
    names = tuple(itertools.compress(relevance.label_names, is_present))
    return replace(evaluator, relevance=replace(relevance, label_names=names, labels=relevance.labels[:, is_present]))


def run_checks(
    challenger: RetrievalEvaluator, champion: RetrievalEvaluator, record_count: int, rng: np.random.Generator
) -> list:
    rows = rng.permutation(len(challenger.relevance))[:record_count]
    challenger = challenger.select_rows(rows)
    champion = champion.select_rows(rows)
    is_new = np.arange(record_count) >= CHAMPION_FRACTION * record_count
    reference = [evaluator.select_rows(np.flatnonzero(~is_new)) for evaluator in (challenger, champion)]
    pooled = pair_scores(challenger, champion)
    return [
        *check_challenger(GateConfig(), replace(pooled, comparator=challenger.baseline_scores)),
        *check_collapse(
            summarize_evaluation(drop_absent_labels(reference[1]), resamples=200),
            champion.relevance,
            champion.served_scores,
            is_new,
        ),
        *check_against_champion(GateConfig(), pooled, pair_scores(*reference)),
    ]


def format_rates(
    pairs: list[tuple[RetrievalEvaluator, RetrievalEvaluator]], record_count: int, trial_count: int
) -> str:
    rng = np.random.default_rng(0)
    trials = [run_checks(*pair, record_count, rng) for pair in itertools.islice(itertools.cycle(pairs), trial_count)]
    outcomes = Counter(map(combine_outcomes, trials))
    causes = Counter(check.name for checks in trials for check in checks if not check.passed)
    counts = " | ".join(str(outcomes[outcome]) for outcome in ("passed", "inconclusive", "failed"))
    return f"{record_count} | {trial_count} | {counts} | {dict(causes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--name", default="calibration", help="the model that holds the retrains")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `diptych run`")
    parser.add_argument("--seeds", type=int, default=5, help="reseeded retrains. Other kinds get two thirds as many")
    parser.add_argument("--subset", type=float, default=0.25, help="the training fraction of that case")
    parser.add_argument("--loss", type=float, default=0.05)
    parser.add_argument("--trials", type=int, default=100, help="random subsets of the test split, of each size")
    arguments = parser.parse_args()

    pool = ModelPool(arguments.name, read_dataset(arguments.data, DataConfig()), arguments.preset, arguments.set)
    other_seeds = range(arguments.seeds, arguments.seeds + arguments.seeds * 2 // 3)
    complete = [pool.train_and_score(seed) for seed in range(arguments.seeds)]
    earlier = [pool.train_and_score(seed, CHAMPION_FRACTION) for seed in other_seeds]
    subsets = [pool.train_and_score(seed, arguments.subset) for seed in other_seeds]
    reseeded = list(itertools.permutations(complete, 2))
    cases = {
        "grown": list(itertools.product(complete, earlier)),
        "reseeded": reseeded,
        "subset": list(itertools.product(subsets, complete)),
        "noisy": [
            (degrade_to_score(first, compute_mean_score(second) - arguments.loss, seed), second)
            for seed, (first, second) in enumerate(reseeded)
        ],
    }
    test_count = len(complete[0].relevance)
    sizes = [size for size in (test_count // 2, test_count // 4, test_count // 8) if size >= GateConfig().min_records]
    print(f"| Challenger | Gain in {complete[0].metric} | Records | Trials | Passed | Inconclusive | Failed | Checks |")
    print("|---" * 8 + "|")
    for case, pairs in cases.items():
        gains = [pair_scores(*pair).compute_gains().mean() for pair in pairs]
        gain = f"{np.mean(gains):+.3f} ({min(gains):+.3f} to {max(gains):+.3f})"
        print(f"| {case} | {gain} | {format_rates(pairs, test_count, len(pairs))} |", flush=True)
        for size in sizes:
            print(f"| | | {format_rates(pairs, size, arguments.trials)} |", flush=True)


if __name__ == "__main__":
    main()
