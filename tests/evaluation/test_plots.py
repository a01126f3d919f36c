import base64
import re

import numpy as np
import pytest

from diptych.evaluation.plots import LABEL_COLORS, plot_embedding_pca


@pytest.mark.parametrize(
    ("vectors", "expected_percentages"),
    [
        ([[2, 0, 0], [-2, 0, 0], [0, 1, 0], [0, -1, 0]], ["80", "20"]),
        ([[1], [2], [4]], ["100", "0"]),
        ([[1, 2], [1, 2]], ["0", "0"]),
    ],
)
def test_pca_plot_reports_explained_variance_without_the_modality_gap(vectors, expected_percentages):
    image_vectors = np.float32(vectors)
    url = plot_embedding_pca(image_vectors, image_vectors + 100, LABEL_COLORS[: len(vectors)])
    svg = base64.b64decode(url.partition(",")[2]).decode()
    assert re.findall(r"\((\d+)% of variance\)</text>", svg) == expected_percentages
