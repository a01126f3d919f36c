"""The difference between served query embeddings and a version's exported index, in int8, bf16 and fp32.

Each validation and test record is embedded alone and without the cache, as a server does it, and queries the exported
vectors of the other modality.
"""

import argparse
import os

import numpy as np

import diptych
from diptych.data.records import MODALITIES
from diptych.evaluation.metrics import METRIC_TITLES, score_queries
from diptych.evaluation.relevance import Relevance
from diptych.registry.data_archive import recover_dataset
from diptych.registry.resolution import resolve_version


def format_metrics(queries, exported, relevance):
    """Score `queries` against `exported`, which are both embeddings by modality. Average the two directions."""
    i2t = score_queries(queries["images"], exported["texts"], relevance)
    t2i = score_queries(exported["images"], queries["texts"], relevance)
    means = {name: (i2t[f"{name}_i2t"] + t2i[f"{name}_t2i"]).mean() / 2 for name in ("map", "mrr", "recall_at_1")}
    return ", ".join(f"{METRIC_TITLES[name]} {mean:.4f}" for name, mean in means.items())


def compute_min_cosine(first, second):
    return ((first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)).min()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--records", type=int, default=200)
    options = parser.parse_args()

    version = resolve_version(options.model)
    records = [record for record in recover_dataset(version).records if record.split != "train"][: options.records]
    relevance = Relevance.from_records(records)
    index = diptych.load(options.model).index
    exported = {modality: index[modality].get_vectors(records) for modality in MODALITIES}
    print(f"{version}, {len(records)} records, exported on {version.retrieval_metadata.encoders['runtime']}")
    print(f"exported: {format_metrics(exported, exported, relevance)}")
    for precision in ("int8", "bf16", "fp32"):
        os.environ["DIPTYCH_PRECISION"] = precision
        embedder = diptych.load(options.model).embedder
        served = {
            modality: np.vstack([embedder.encode(modality, [record]).vectors for record in records])
            for modality in MODALITIES
        }
        cosines = ", ".join(
            f"{modality} {compute_min_cosine(served[modality], exported[modality]):.5f}" for modality in MODALITIES
        )
        print(f"{precision}:     {format_metrics(served, exported, relevance)}; least cosine: {cosines}")


if __name__ == "__main__":
    main()
