"""How often the gate's slice check fails, by simulation.

    python benchmarks/slice_gate.py [--records 400] [--trials 200]

Each trial draws a new test set, with two records for each patient, and two models whose image vectors have independent
noise. Patients fall into 4 sites, and into 10 values of each further column. With `--noise`, the challenger's images
of one site are that much noisier. Both models rank against all candidates, as in the gate.
"""

import argparse

import numpy as np

from diptych.config.registry import GateConfig
from diptych.data.records import Record
from diptych.evaluation.metrics import score_queries
from diptych.evaluation.paired_scores import PairedScores
from diptych.evaluation.relevance import Relevance
from diptych.promotion.gate_checks import check_slices

CLASS_CENTERS = 1.5 * np.eye(5, 8)
MARGINS = (GateConfig().slice_margin, 0)


def simulate_scores(record_count: int, column_count: int, site_noise: float, rng: np.random.Generator) -> PairedScores:
    patients = np.arange(record_count) // 2
    labels = rng.integers(len(CLASS_CENTERS), size=record_count)[patients]
    sites = patients % 4
    column_values = rng.integers(10, size=(record_count, column_count))[patients].tolist()
    records = [
        Record(
            str(row),
            labels=(str(labels[row]),),
            group=str(patients[row]),
            metadata={"site": int(sites[row])} | {f"column_{i}": value for i, value in enumerate(column_values[row])},
        )
        for row in range(record_count)
    ]
    relevance = Relevance.from_records(records)
    centers = CLASS_CENTERS[labels]
    texts = centers + 0.4 * rng.normal(size=centers.shape)
    challenger, champion = (centers + 0.4 * rng.normal(size=centers.shape)[patients] for _ in range(2))
    challenger += site_noise * (sites == 0)[:, None] * rng.normal(size=centers.shape)
    scores = (score_queries(images, texts, relevance, effects="map") for images in (challenger, champion))
    return PairedScores("the champion", "map", relevance, *scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=400)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--noise", type=float, nargs="*", default=[0.6])
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    print(f"| Slices | Mean gain on one site | {' | '.join(f'Failed, margin {margin}' for margin in MARGINS)} |")
    print("|---" * (2 + len(MARGINS)) + "|")
    for site_noise in (0, *arguments.noise):
        for column_count in (0, 10):
            failure_counts = dict.fromkeys(MARGINS, 0)
            site_gains = []
            for _ in range(arguments.trials):
                scores = simulate_scores(arguments.records, column_count, site_noise, rng)
                site_column = scores.relevance.slice_names.index(("site", "0"))
                site_gains.append(scores.compute_gains()[scores.relevance.slices[:, site_column]].mean())
                for margin in MARGINS:
                    (check,) = check_slices(GateConfig(slice_margin=margin), scores)
                    failure_counts[margin] += not check.passed
            counts = " | ".join(f"{count} of {arguments.trials}" for count in failure_counts.values())
            print(f"| {4 + 10 * column_count} | {np.mean(site_gains):+.3f} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
