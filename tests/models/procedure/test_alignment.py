import itertools

import pytest
import torch

from diptych.models.procedure.alignment import compute_alignment_scores, find_best_alignment


@pytest.mark.parametrize(("photo_count", "step_count"), [(1, 4), (4, 1), (3, 5), (5, 3)])
def test_alignment_matches_exhaustive_search(photo_count, step_count):
    affinities = torch.randn(photo_count, step_count)
    monotonic_alignments = itertools.combinations_with_replacement(range(step_count), photo_count)
    expected = max(monotonic_alignments, key=lambda steps: affinities[range(photo_count), steps].sum())
    assert find_best_alignment(affinities) == list(expected)
    (score,) = compute_alignment_scores(affinities[None], torch.tensor([photo_count]))
    torch.testing.assert_close(score, affinities[range(photo_count), expected].mean())
