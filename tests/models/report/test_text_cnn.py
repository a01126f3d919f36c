import torch
from torch.nn import functional

from diptych.models.ragged import Ragged
from diptych.models.report.text_cnn import TextCnn


def test_text_cnn_matches_conv1d_on_each_text():
    cnn = TextCnn(vocabulary_size=20, word_dim=4, output_dim=6, dropout=0)
    lengths = [1, 9, 2]
    texts = [torch.randint(20, (length,)) for length in lengths]
    expected = []
    for text in texts:
        feature_maps = [
            functional.conv1d(cnn.vectors(text).T, layer.weight.view(3, -1, 4).mT, layer.bias, padding="same")
            for layer in cnn.convolutions
        ]
        expected.append(cnn.linear(torch.cat(feature_maps).relu().amax(1)) + cnn.bag(10 * cnn.vectors(text).mean(0)))
    torch.testing.assert_close(cnn(Ragged(torch.cat(texts), lengths)), torch.stack(expected))
