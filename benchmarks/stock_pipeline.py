"""Diptych's steps as a stock pipeline: KFP's SubprocessRunner, fp32 transformers and timm, and MLflow's defaults.

    python benchmarks/stock_pipeline.py DATA DIRECTORY SHARE

Only orchestration, encoding and logging are implemented here. Training is Diptych's own code with autocast disabled,
and it reads the features of Diptych's run from $DIPTYCH_CACHE, so both pipelines train identically. The stock encoders'
output is saved but never read. There are no checksums and no gate. Only the fraction SHARE of the items is encoded, and
the last line of output is the extrapolated time for the rest, in seconds.
"""

import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

from diptych.config import Config
from diptych.execution.specs import STEP_SPECS

STEP_NAMES = [name for name in STEP_SPECS if name not in ("gate", "promote")]
_EXTRAPOLATION_FILE = "extrapolated_seconds.json"


def run_step(name, data, directory, share):
    import mlflow

    directory = Path(directory)
    mlflow.set_tracking_uri(f"sqlite:///{directory}/mlflow.db")
    with mlflow.start_run(run_name=name):
        if name == "register":
            _register_model(directory)
            return
        spec = STEP_SPECS[name]
        output_directory = directory / spec.output_name
        output_directory.mkdir()
        if name == "validate":
            _validate_data(data, directory, output_directory)
        else:
            result = _run_entry_point(spec, directory, share)
            mlflow.log_params(result.params)
            mlflow.log_metrics(result.metrics)
            for epoch, values in enumerate(zip(*result.curves.values(), strict=True)):
                mlflow.log_metrics(dict(zip(result.curves, values, strict=True)), step=epoch)
        mlflow.log_artifacts(output_directory)


def _validate_data(data, directory, output_directory):
    from diptych.data.validation.validator import validate_dataset

    with patch.dict(os.environ, DIPTYCH_CACHE=str(directory / "empty")):
        validation = validate_dataset(data, Config().data)
    validation.raise_for_errors()
    validation.write_artifacts(output_directory)
    (directory / "dataset").mkdir()
    validation.dataset.save(directory / "dataset")


def _run_entry_point(spec, directory, share):
    from diptych.execution.worker import StepInvocation

    invocation = StepInvocation(
        entry_point=spec.entry_point,
        dataset=str(directory / "dataset"),
        inputs={name: str(directory / name) for name in spec.inputs},
        config=Config(),
        output=str(directory / spec.output_name),
        checkpoint_location=str(directory / "checkpoints") if spec.is_resumable else None,
    )
    if spec.name == "vocabulary":
        return invocation.run()
    if spec.name == "features":
        return _run_with_stock_encoders(invocation, directory, share)
    from diptych.encoders.runtimes.selection import Runtime
    from diptych.models.image_classifier import ResNetClassifier

    original_init = ResNetClassifier.__init__

    def init_in_fp32(classifier, *args, **kwargs):
        original_init(classifier, *args, **kwargs)
        classifier.runtime = Runtime(classifier.runtime.name, "fp32")

    with patch.object(ResNetClassifier, "__init__", init_in_fp32):
        return invocation.run()


def _run_with_stock_encoders(invocation, directory, share):
    """Run the features step, then encode the distinct items that it requested with the stock encoders."""
    import numpy as np
    import stock

    from diptych.encoders.encoder_set import EncoderSet

    requested_items = defaultdict(dict)
    original_get_features = EncoderSet.get_features

    def record_request(encoders, name, items):
        encoder = encoders[name]
        requested_items[encoder].update({encoder.get_cache_key(item): item for item in items})
        return original_get_features(encoders, name, items)

    with patch.object(EncoderSet, "get_features", record_request):
        result = invocation.run()
    if miss_count := result.metrics["encoded"]:
        raise RuntimeError(f"{miss_count} features are not in $DIPTYCH_CACHE. Run `diptych run` on this data first.")
    extrapolated_seconds = 0.0
    for encoder, items_by_key in requested_items.items():
        stock_encoder = stock.load_equivalent(encoder)
        items = list(items_by_key.values())
        stock_encoder.encode(items[:1])  # Warm-up, so that the first call's overhead is not extrapolated.
        sample = items[: max(stock.BATCH_SIZE, round(share * len(items)))]
        start_time = time.perf_counter()
        np.save(directory / f"{encoder.name}.npy", stock_encoder.encode(sample))
        extrapolated_seconds += (time.perf_counter() - start_time) * (len(items) / len(sample) - 1)
    (directory / _EXTRAPOLATION_FILE).write_text(json.dumps(extrapolated_seconds))
    return result


def _register_model(directory):
    import mlflow

    class Model(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            from diptych.retrieval.embedder import Embedder

            self.embedder = Embedder.load(Path(context.artifacts["model"]))

    artifacts = {name: str(directory / name) for name in ("model", "export")}
    model_info = mlflow.pyfunc.log_model(python_model=Model(), artifacts=artifacts, registered_model_name="stock")
    mlflow.MlflowClient().set_registered_model_alias("stock", "challenger", model_info.registered_model_version)


def main():
    # Deferred, because each step imports this module, and KFP does not export these names at component runtime.
    from kfp import dsl, local

    @dsl.component(base_image="python:3.11", install_kfp_package=False)
    def task(name: str, data: str, directory: str, share: float):
        from stock_pipeline import run_step

        run_step(name, data, directory, share)

    @dsl.pipeline
    def retraining(data: str, directory: str, share: float):
        upstream_tasks = []
        for name in STEP_NAMES:
            upstream_tasks = [task(name=name, data=data, directory=directory, share=share).after(*upstream_tasks)]

    data = Path(sys.argv[1]).resolve()
    directory = Path(sys.argv[2]).resolve()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    directory.mkdir(parents=True)
    os.chdir(directory)
    local.init(local.SubprocessRunner(use_venv=False), str(directory / "kfp"))
    retraining(data=str(data), directory=str(directory), share=float(sys.argv[3]))
    print(f"\n{(directory / _EXTRAPOLATION_FILE).read_text()}")


if __name__ == "__main__":
    main()
