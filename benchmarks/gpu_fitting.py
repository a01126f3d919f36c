"""Run the fitting steps of both models on CUDA with tiny encoders, and check the stored models on the CPU.

    python benchmarks/gpu_fitting.py [--device cpu] [CASE ...]

Each case is fitted twice, then exported and evaluated. The script exits with an error unless the two fits give the same
bytes, and a process without a GPU gives the same embeddings. It needs gensim, but no MLflow, KFP or hub.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from synthetic import tiny_models

from diptych.config import Config
from diptych.data.readers.loader import read_dataset
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.retrieval.embedder import Embedder
from diptych.training.steps.evaluate import evaluate_export
from diptych.training.steps.export import export_index
from diptych.utils.files import hash_directory

MIN_COSINE = 0.98
TUNED = {"tuning": {"layers": 2, "learning_rate": 1e-3}, "classifier": {"tuned_stages": 2, "augmented_views": 3}}
CLASSIC = {
    "encoders": {"siglip": None},
    "procedure": {"nodes": "bert", "loss": "triplet"},
    "report": {"label_loss": "norm", "alpha": None, "contrastive_weight": 0},
    "train": {"blend": False},
}
CASES = {
    f"{kind}-{preset}": (write_sample, overrides)
    for kind, write_sample in (("report", write_report_sample), ("procedure", write_procedure_sample))
    for preset, overrides in (("default", {}), ("tuned", TUNED), ("classic", CLASSIC))
}


def embed_records(model_directory, records):
    """Embed both modalities without the feature cache, after the model's self-tests."""
    embedder = Embedder.load(model_directory, cached=False)
    embedder.warm_up()
    images = embedder.encode("images", records)
    texts = embedder.encode("texts", records)
    embedder.match(texts.select_rows([0]), images.select_rows([1]))
    embedder.explain(texts.select_rows([0]), images.select_rows([0]))
    return np.concatenate([images.vectors, texts.vectors])


def embed_records_on_cpu(model_directory, records):
    """Call `embed_records` in a process that sees no GPU."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(embed_records, model_directory, records).result()


def check_case(name, directory):
    """Print one row of results, and return whether the case passed."""
    write_sample, overrides = CASES[name]
    encoder_config = tiny_models.write_tiny_encoders(directory)
    config = tiny_models.override_config(Config(**tiny_models.build_tiny_config(encoder_config)), **overrides)
    dataset = read_dataset(write_sample(directory / "data", records=200, size=64), config.data)
    models = []
    for attempt in "first", "second":
        os.environ["DIPTYCH_CACHE"] = str(directory / attempt / "cache")
        models.append(tiny_models.train_tiny_model(dataset, config, directory / attempt).model)
    is_reproducible = hash_directory(models[0]) == hash_directory(models[1])
    for step in "export", "evaluate":
        (directory / step).mkdir()
    export_index(dataset, models[0], config, directory / "export")
    result = evaluate_export(dataset, models[0], directory / "export", config, directory / "evaluate")
    records = dataset.get_split("test")
    embeddings = [torch.from_numpy(embed(models[0], records)) for embed in (embed_records, embed_records_on_cpu)]
    cosine = float(torch.cosine_similarity(*embeddings).min())
    print(f"| {name} | {result.params['records']} | {is_reproducible} | {cosine:.4f} |", flush=True)
    return is_reproducible and cosine >= MIN_COSINE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    options = parser.parse_args()
    if unknown_cases := set(options.cases) - CASES.keys():
        parser.error(f"Unknown case: {', '.join(sorted(unknown_cases))}.")
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. To try the script without one, add --device cpu.")
    print("| Case | Test records | Reproducible | Least cosine to the CPU |\n|---|---|---|---|")
    failed_cases = []
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["DIPTYCH_HOME"] = f"{directory}/home"
            if not check_case(name, Path(directory)):
                failed_cases.append(name)
    if failed_cases:
        raise SystemExit(f"Failed: {', '.join(failed_cases)}.")


if __name__ == "__main__":
    main()
