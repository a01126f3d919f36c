import torch

from diptych.models.fusion.map_estimation import fit_matrix_scaling, fit_softmax_weights


def sample_targets(logits):
    return torch.eye(logits.shape[1])[torch.multinomial(logits.softmax(1), 1)[:, 0]]


def test_matrix_scaling_corrects_an_underconfident_class_and_keeps_calibrated_logits():
    logits = 2 * torch.randn(2000, 3)
    targets = sample_targets(logits)
    for class_scales in torch.tensor([1, 1, 0.3]), torch.ones(3):
        matrix, bias = fit_matrix_scaling(logits * class_scales, targets)
        assert ((logits * class_scales @ matrix + bias).softmax(1) - logits.softmax(1)).abs().mean() < 0.02


def test_softmax_weights_recover_the_generating_weights():
    scores = torch.randn(4000, 5, 2)
    expected = torch.tensor([2.0, 0.5])
    actual = fit_softmax_weights([(scores, sample_targets(scores @ expected))], torch.zeros(2), prior_std=10)
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0)
