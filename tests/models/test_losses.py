"""Each loss against a reference implementation that loops over its formula."""

import math
from types import SimpleNamespace

import pytest
import torch

from diptych.config.model import ReportConfig
from diptych.models import losses
from diptych.models.base import PairedFeatures
from diptych.models.ragged import Ragged
from diptych.models.report.network import ReportNetwork

N = 7
C = 4
D = 5


@pytest.fixture(params=range(3))
def batch(request):
    """A multi-label batch with an unlabeled record, an absent class and two records with identical content."""
    torch.manual_seed(request.param)
    labels = (torch.rand(N, C) < 0.5).float()
    labels[0] = 0
    labels[1] = 1
    labels[:, -1] = 0
    pair_mask = torch.eye(N, dtype=torch.bool)
    pair_mask[2, 3] = pair_mask[3, 2] = True
    return SimpleNamespace(images=torch.randn(N, D), texts=torch.randn(N, D), labels=labels, pair_mask=pair_mask)


def compute_reference_centers(embeddings, labels, default_centers):
    return [
        sum(labels[i, j] * embeddings[i] for i in range(N)) / labels[:, j].sum()
        if labels[:, j].any()
        else default_centers[j]
        for j in range(C)
    ]


def compute_reference_center_loss(embeddings, labels, centers):
    def compute_squared_distance(i, j):
        return ((embeddings[i] - centers[j]) ** 2).sum()

    total = 0
    for i in range(N):
        for j in range(C):
            denominator = sum(compute_squared_distance(i, z) for z in range(C) if z != j) + 1
            total += labels[i, j] * compute_squared_distance(i, j) / denominator
    return total / N


def compute_reference_norm_loss(predictions, labels):
    return sum(((predictions[i] - labels[i]) ** 2).sum().sqrt() for i in range(N) if labels[i].any()) / N


def test_center_loss(batch):
    label_embeddings = torch.randn(N, D)
    default_centers = torch.randn(C, D)
    centers = losses.compute_class_centers(label_embeddings, batch.labels, default_centers)
    reference_centers = compute_reference_centers(label_embeddings, batch.labels, default_centers)
    torch.testing.assert_close(
        losses.compute_center_loss(batch.images, batch.labels, centers),
        compute_reference_center_loss(batch.images, batch.labels, reference_centers),
    )


def test_label_losses(batch):
    labels = batch.labels
    predictions = torch.randn(N, C)
    torch.testing.assert_close(
        losses.compute_label_norm_loss(predictions, labels), compute_reference_norm_loss(predictions, labels)
    )
    cross_entropy = sum(
        -math.log(predictions[i, j].exp() / predictions[i].exp().sum()) / labels[i].sum()
        for i, j in labels.nonzero().tolist()
    )
    torch.testing.assert_close(losses.compute_label_cross_entropy(predictions, labels), cross_entropy / N)


@pytest.mark.parametrize("hardest_negative", [True, False])
def test_triplet_loss(batch, hardest_negative):
    margin = 0.3
    total = 0
    for anchors, candidates in (batch.images, batch.texts), (batch.texts, batch.images):
        for a in range(N):
            positive = math.dist(anchors[a], candidates[a])
            negatives = [math.dist(anchors[a], candidates[n]) for n in range(N) if not batch.pair_mask[a, n]]
            violations = [positive - negative + margin for negative in negatives if positive - negative + margin > 0]
            if hardest_negative:
                total += max(0, positive - min(negatives) + margin)
            else:
                total += sum(violations) / max(1, len(violations))
    actual = losses.compute_triplet_loss(batch.images, batch.texts, batch.pair_mask, margin, hardest_negative)
    assert actual.item() == pytest.approx(total / N, rel=1e-4)


def test_contrastive_loss(batch):
    total = 0
    for anchors, candidates in (batch.images, batch.texts), (batch.texts, batch.images):
        for a in range(N):
            exp_logits = [
                math.exp(torch.cosine_similarity(anchors[a], row, 0) / losses.TEMPERATURE) for row in candidates
            ]
            negative_sum = sum(exp_logits[n] for n in range(N) if not batch.pair_mask[a, n])
            total -= math.log(exp_logits[a] / (exp_logits[a] + negative_sum))
    actual = losses.compute_contrastive_loss(batch.images, batch.texts, batch.pair_mask)
    assert actual.item() == pytest.approx(total / (2 * N), rel=1e-4)


def test_collapsed_embeddings_have_finite_gradients():
    embeddings = torch.ones(3, D, requires_grad=True)
    losses.compute_triplet_loss(embeddings, embeddings, torch.eye(3, dtype=torch.bool), 0.3, True).backward()
    assert embeddings.grad.isfinite().all()


def test_classic_report_loss_matches_the_patent_equations(batch):
    labels = batch.labels
    config = ReportConfig(width=D, label_loss="norm", contrastive_weight=0, alpha=0.7)
    network = ReportNetwork(config, {"resnet": 6, "classes": C, "words": 9, "word_vectors": 3}, dropout=0)
    images = {"resnet": Ragged(torch.randn(2 * N, 6), [2] * N)}
    texts = {"words": Ragged(torch.arange(N), [1] * N)}
    pairs = PairedFeatures(images, texts, labels, torch.arange(N)[:, None])
    terms = network(pairs, torch.arange(N), 0, lambda compute, rows: compute(rows))

    def project_to_common_space(hidden):
        return network.common((1 + torch.sigmoid(network.gate(hidden.relu()))) * hidden.relu())

    v = project_to_common_space(network.image_branch({"resnet": images["resnet"].values.view(N, 2, 6).mean(1)}))
    t = project_to_common_space(network.text_cnn(texts["words"]))
    s = project_to_common_space(network.label_branch(labels))
    centers = compute_reference_centers(s, labels, project_to_common_space(network.label_branch(torch.eye(C))))
    center_loss = sum(compute_reference_center_loss(embeddings, labels, centers) for embeddings in (v, t))
    label_loss = sum(compute_reference_norm_loss(network.label_head(embeddings), labels) for embeddings in (v, t, s))
    torch.testing.assert_close(sum(terms.values()), center_loss + 0.7 * label_loss)
