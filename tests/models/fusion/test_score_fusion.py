import torch

from diptych.data.records import MODALITIES
from diptych.models.fusion.score_fusion import ScoreFusion


def test_mean_and_order_terms_together_compare_matching_segments():
    images, texts = torch.randn(2, 4, 3, 8)
    pooled = {
        "images": {"segments": images, "mean": images.mean(1)},
        "texts": {"segments": texts, "mean": texts.mean(1)},
    }
    actual = sum(ScoreFusion().compute_term_scores(name, pooled) for name in ("mean", "order"))
    torch.testing.assert_close(actual, images.flatten(1) @ texts.flatten(1).T / 3)


def test_whitening_suppresses_a_high_variance_noise_direction():
    signal = torch.randn(300, 64)
    noise_direction = 30 * torch.eye(64)[0]
    pooled = {modality: {"mean": signal + torch.randn(300, 1) * noise_direction} for modality in MODALITIES}
    fusion = ScoreFusion()
    fusion.fit(pooled, ["whitened"])

    def compute_recall_at_1(name):
        return (fusion.compute_term_scores(name, pooled).argmax(1) == torch.arange(300)).float().mean()

    assert compute_recall_at_1("mean") < 0.1
    assert compute_recall_at_1("whitened") > 3 * compute_recall_at_1("mean")


def test_whitening_is_finite_for_identical_records():
    pooled = {modality: {"mean": torch.zeros(2, 8)} for modality in MODALITIES}
    fusion = ScoreFusion()
    fusion.fit(pooled, ["whitened"])
    assert not fusion.compute_term_scores("whitened", pooled).any()
