import torch

from diptych.models.fusion.pooling import pool_segments, weight_names_by_idf
from diptych.models.ragged import Ragged


def test_segments_preserve_order_at_any_length():
    rows = torch.randn(3, 6)
    sequences = Ragged(torch.cat([rows, rows.repeat_interleave(4, 0), rows[:2], rows[:1]]), [3, 12, 2, 1])
    expected = [rows, rows, torch.stack([rows[0], rows[:2].mean(0), rows[1]]), rows[:1].expand(3, -1)]
    torch.testing.assert_close(pool_segments(sequences), torch.stack(expected))


def test_idf_counts_an_ingredient_once_per_text():
    edges = Ragged(torch.tensor([[0, 0], [1, 0], [1, 1], [0, 0], [0, 0]]), [3, 1, 1, 0])
    centered_norm = (2 / 3) ** 0.5
    weights = weight_names_by_idf(torch.eye(3), edges).norm(dim=1) / centered_norm
    torch.testing.assert_close(weights, (5 / torch.tensor([4.0, 2, 1])).log())
