import pytest
import torch

from diptych.models.procedure.lstm import run_lstm_bucketed, run_lstm_packed
from diptych.models.ragged import Ragged


@pytest.mark.parametrize("run_lstm", [run_lstm_packed, run_lstm_bucketed])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_batched_lstm_matches_each_sequence_alone(run_lstm, bidirectional):
    lstm = torch.nn.LSTM(4, 3, bidirectional=bidirectional)
    lengths = [3, 1, 5, 3, 1]
    sequences = [torch.randn(length, 4) for length in lengths]
    actual = run_lstm(lstm, Ragged(torch.cat(sequences), lengths))
    torch.testing.assert_close(actual.values, torch.cat([lstm(sequence)[0] for sequence in sequences]))
