"""The class probes, and the ensemble that weights them."""

import pytest
import torch
from torch.nn.functional import normalize

from diptych.models.fusion import class_probe
from diptych.models.fusion.class_ensemble import ClassEnsemble
from diptych.models.fusion.class_probe import ClassProbe, fit_class_means, fit_kernel_ridge

CLASS_COUNT = 3
DIM = 16
CLASS_DIRECTIONS = torch.eye(DIM)[:CLASS_COUNT]


def build_labels(record_count):
    return torch.eye(CLASS_COUNT)[torch.arange(record_count) % CLASS_COUNT]


def build_pooled_features(labels, informative_name=None):
    """Return random features, of which only `informative_name` depends on the labels."""
    pooled = {name: torch.randn(len(labels), DIM) for name in ("unit_mean", "min_max", "words")}
    if informative_name:
        pooled[informative_name] += 5 * labels @ CLASS_DIRECTIONS
    return {name: normalize(values) for name, values in pooled.items()}


def fit_probe(labels, informative_name=None):
    probe = ClassProbe()
    pooled = build_pooled_features(labels, informative_name)
    probe.fit(pooled, build_pooled_features(labels), labels, torch.randn(CLASS_COUNT, DIM))
    return probe


def compute_accuracy(scores, labels):
    return float((scores.argmax(1) == labels.argmax(1)).float().mean())


def test_kernel_ridge_loo_matches_refit(monkeypatch):
    monkeypatch.setattr(class_probe, "_RIDGE_PENALTIES", (1.0,))
    features = torch.randn(20, 6)
    targets = torch.randn(20, 3)
    kernel = features @ features.T
    _, loo_predictions = fit_kernel_ridge(kernel, targets)
    for row in range(20):
        keep_mask = torch.arange(20) != row
        coefficients = torch.linalg.solve(kernel[keep_mask][:, keep_mask] + torch.eye(19), targets[keep_mask])
        torch.testing.assert_close(loo_predictions[row], kernel[row, keep_mask] @ coefficients, atol=1e-4, rtol=0)
    refitted_coefficients, _ = fit_kernel_ridge(kernel[1:, 1:], targets[1:])
    torch.testing.assert_close(loo_predictions[0], kernel[0, 1:] @ refitted_coefficients, atol=1e-4, rtol=0)


def test_class_means_loo_matches_refit():
    inputs, paired_inputs = normalize(torch.randn(2, 12, DIM), dim=2)
    targets = build_labels(12)
    targets[0] = torch.tensor([0.5, 0.5, 0])
    _, loo_scores = fit_class_means(inputs, paired_inputs, targets)
    for row in range(12):
        keep_mask = torch.arange(12) != row
        coefficients, _ = fit_class_means(inputs[keep_mask], paired_inputs[keep_mask], targets[keep_mask])
        torch.testing.assert_close(loo_scores[row], inputs[row] @ coefficients)


@pytest.mark.parametrize("informative_name", ["unit_mean", "min_max", "words"])
def test_probe_learns_from_each_input(informative_name):
    labels = build_labels(90)
    probe = fit_probe(labels, informative_name)
    assert compute_accuracy(probe(build_pooled_features(labels, informative_name)), labels) > 0.9


def test_probe_is_not_confident_on_noise():
    """Weights fitted on in-sample predictions would be, because the kernel probe can memorize its labels."""
    labels = build_labels(90)
    probabilities = fit_probe(labels)(build_pooled_features(labels)).softmax(1)
    assert probabilities.amax(1).mean() < 0.5


def test_probe_stores_no_unlabeled_record():
    labels = torch.cat([build_labels(30), torch.zeros(10, CLASS_COUNT)])
    assert len(fit_probe(labels).landmarks) == 30


@pytest.mark.parametrize("has_probe", [True, False])
def test_ensemble_is_accurate_with_one_informative_expert(has_probe):
    labels = build_labels(90)
    ensemble = ClassEnsemble()
    if has_probe:
        ensemble.probe = fit_probe(labels, "unit_mean")

    def build_expert_inputs():
        pooled = build_pooled_features(labels, "unit_mean")
        pooled["label_head"] = torch.randn(labels.shape)
        pooled["logits"] = torch.randn(labels.shape) + (0 if has_probe else 5 * labels)
        return pooled

    ensemble.fit(labels, build_expert_inputs(), labels)
    assert compute_accuracy(ensemble(build_expert_inputs())["posterior"], labels) > 0.9
