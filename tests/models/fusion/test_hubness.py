import pytest
import torch

from diptych.models.fusion.hubness import HubnessBank


def test_hubness_rises_by_a_logit_added_to_every_candidate():
    images, texts = torch.randn(2, 50, 8)
    texts[:, 0] = 1
    bank = HubnessBank()
    bank.fit(images, texts)
    query = torch.randn(1, 8)
    shifted_query = query + 3 * torch.eye(8)[0]
    assert float(bank("images", shifted_query) - bank("images", query)) == pytest.approx(3, abs=1e-4)
