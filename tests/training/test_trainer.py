import pytest
import torch

from diptych.config.model import TrainConfig
from diptych.errors import DiptychError
from diptych.training import trainer


def train_linear_model(checkpoint, validation_scores, compute_loss=lambda output: output.square().mean()):
    """Return the final weights, the curves and the weights at each validation. A score that is an error is raised."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(3, 1))
    inputs = torch.randn(8, 3)
    weights_by_epoch = []

    def validate():
        score = validation_scores[len(weights_by_epoch)]
        weights_by_epoch.append(module[1].weight.clone())
        if isinstance(score, BaseException):
            raise score
        return score

    def compute_losses(rows, epoch):
        return {"square": compute_loss(module(inputs[rows]))}

    config = TrainConfig(epochs=5, patience=2, batch_size=4, learning_rate=0.1)
    curves = trainer.train_module(
        module, compute_losses, 8, validate, config, seed=1, checkpoint=str(checkpoint), description="Test"
    )
    return module[1].weight, curves, weights_by_epoch


def test_early_stopping_restores_the_best_epoch(tmp_path):
    weights, curves, weights_by_epoch = train_linear_model(tmp_path / "checkpoint", [0.1, 0.5, 0.4, 0.3, 0.9])
    assert curves["val_score"] == [0.1, 0.5, 0.4, 0.3]
    assert weights.equal(weights_by_epoch[1])
    assert not weights.equal(weights_by_epoch[-1])


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch, is_corrupt):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    expected_weights, expected_curves, _ = train_linear_model(tmp_path / "uninterrupted", [1, 2, 3, 4, 5])
    checkpoint = tmp_path / "interrupted"
    with pytest.raises(KeyboardInterrupt):
        train_linear_model(checkpoint, [1, 2, KeyboardInterrupt()])
    if is_corrupt:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-40])
    weights, curves, _ = train_linear_model(checkpoint, [1, 2, 3, 4, 5] if is_corrupt else [3, 4, 5])
    assert weights.equal(expected_weights)
    assert curves == expected_curves


def test_non_finite_loss_raises(tmp_path):
    with pytest.raises(DiptychError, match="diverged in epoch 1: loss_square is nan"):
        train_linear_model(tmp_path / "checkpoint", [1], compute_loss=lambda output: output.sum() * torch.nan)


def test_learning_rate_warms_up_linearly_and_decays_to_zero():
    optimizer = trainer.build_optimizer(torch.nn.Linear(1, 1), learning_rate=2)
    scheduler = trainer.build_scheduler(optimizer, first_step=0, total_steps=100)
    rates = []
    for _ in range(100):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert rates[:5] == pytest.approx([0.2, 0.6, 1, 1.4, 1.8])
    assert rates[5:] == sorted(rates[5:], reverse=True)
    assert [rates[5], rates[50], rates[-1]] == pytest.approx([2, 1, 0], abs=0.04)
