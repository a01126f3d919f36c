from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from support.tiny_models import override_config, train_tiny_model

from diptych.data.dataset import Dataset
from diptych.errors import IntegrityError
from diptych.evaluation.metrics import average_directions, compute_random_baseline
from diptych.evaluation.relevance import Relevance
from diptych.retrieval.embedder import Embedder
from diptych.utils.files import hash_directory


@pytest.fixture(params=["report_model", "procedure_model"])
def trained(request):
    return request.getfixturevalue(request.param)


def test_model_files_are_deterministic_and_independent_of_the_test_split(trained, tmp_path):
    photos = trained.dataset.get_split("train")[0].images[:1]
    changes = {"title": "secret", "labels": ("secret",), "ingredients": ("secret",), "image_ingredients": ()}
    records = [
        replace(record, images=photos, **changes) if record.split == "test" else record
        for record in trained.dataset.records
    ]
    retrained = train_tiny_model(Dataset(records, trained.dataset.kind), trained.config, tmp_path)
    assert hash_directory(retrained.model) == hash_directory(trained.model)


def test_report_network_outperforms_random_ranking(report_model):
    relevance = Relevance.from_records(report_model.dataset.get_split("val"))
    random_map = average_directions(compute_random_baseline(relevance), "map").mean()
    assert report_model.outcomes["model"].metrics["val_network"] > random_map + 0.1


def test_model_is_no_worse_than_its_baseline_on_validation(trained):
    metrics = trained.outcomes["model"].metrics
    assert metrics["val_model"] >= metrics["val_baseline"]


def test_resnet_is_fine_tuned_only_without_siglip(report_model, tmp_path):
    assert not any(name.startswith("tail") for name in load_file(report_model.classifier / "classifier.safetensors"))
    config = override_config(report_model.config, encoders={"siglip": None}, train={"epochs": 1})
    tuned = load_file(train_tiny_model(report_model.dataset, config, tmp_path).classifier / "classifier.safetensors")
    pretrained = load_file(f"{report_model.config.encoders.resnet}/model.safetensors")
    assert not torch.allclose(tuned["tail.0.0.conv1.weight"], pretrained["layer4.0.conv1.weight"], atol=1e-3)


def test_fine_tuned_towers_are_stored_and_served_but_not_used_for_the_baseline(report_model, tmp_path):
    # Random towers of this size can only memorize, so the validation split is a copy of the training split.
    train = report_model.dataset.get_split("train")[:16]
    copies = [replace(record, id=f"{split}-{record.id}", split=split) for record in train for split in ("val", "test")]
    tuning = {"layers": 2, "epochs": 20, "patience": 20, "learning_rate": 0.003}
    config = override_config(report_model.config, tuning=tuning)
    trained = train_tiny_model(Dataset(train + copies, "report"), config, tmp_path)
    assert trained.outcomes["model"].metrics["val_tuning_gain"] > 0

    pretrained = load_file(f"{trained.config.encoders.siglip}/model.safetensors")
    tuned = load_file(trained.model / "siglip.safetensors")
    assert {name.split("_")[0] for name in tuned if not tuned[name].equal(pretrained[name])} == {"vision", "text"}

    records = trained.dataset.get_split("test")
    embedder = Embedder.load(trained.model, cached=False)
    expected_baseline = Embedder.load(report_model.model).embed_baseline_texts(records)
    assert (embedder.embed_baseline_texts(records) == expected_baseline).all()
    embedder.warm_up()
    (trained.model / "siglip.safetensors").unlink()
    with pytest.raises(IntegrityError, match="probe"):
        Embedder.load(trained.model).warm_up()


def test_fine_tuning_without_a_gain_is_dropped(procedure_model, tmp_path):
    config = override_config(procedure_model.config, tuning={"layers": 1, "epochs": 1, "learning_rate": 1e-20})
    trained = train_tiny_model(procedure_model.dataset, config, tmp_path)
    assert trained.outcomes["model"].metrics["val_tuning_gain"] == 0
    assert not (trained.model / "siglip.safetensors").exists()


def test_reports_without_labels_train_with_the_contrastive_loss(report_model, tmp_path):
    dataset = Dataset([replace(record, labels=()) for record in report_model.dataset.records[:60]], "report")
    config = override_config(report_model.config, report={"contrastive_weight": 0})
    trained = train_tiny_model(dataset, config, tmp_path)
    losses = trained.outcomes["model"].curves["loss_contrastive"]
    assert losses[-1] < losses[0]
    assert not trained.outcomes["classifier"].params["trained"]
    embedder = Embedder.load(trained.model)
    text = embedder.encode("texts", dataset.records[:1])
    images = embedder.encode("images", dataset.records[1:2])
    assert embedder.explain(text, images) == {"image_classes": {}, "text_classes": {}}


@pytest.mark.parametrize("nodes", ["bert", "words"])
def test_classic_procedure_model_trains_without_collapse(procedure_model, nodes, tmp_path):
    config = override_config(
        procedure_model.config,
        procedure={"nodes": nodes, "loss": "triplet", "layers": 2},
        encoders={"siglip": None},
        train={"blend": False},
        classifier={"folds": 1},
    )
    trained = train_tiny_model(procedure_model.dataset, config, tmp_path)
    losses = trained.outcomes["model"].curves["loss_triplet"]
    assert losses[-1] < losses[0]
    assert Embedder.load(trained.model).embed_texts(trained.dataset.records).std(0).mean() > 0.02
