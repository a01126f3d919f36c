"""Run a single-layer LSTM over variable-length sequences."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from diptych.models.ragged import Ragged

# The ratio of padded to real rows in a bucket. Below it, the overhead of more calls exceeds the padding saved.
_MAX_PADDING_RATIO = 1.35


def run_lstm(lstm: nn.LSTM, sequences: Ragged) -> Ragged:
    """Return the hidden state at each row. Shapes: (R, input_size) -> (R, directions * hidden_size)."""
    return run_lstm_packed(lstm, sequences) if sequences.values.is_cuda else run_lstm_bucketed(lstm, sequences)


def run_lstm_packed(lstm: nn.LSTM, sequences: Ragged) -> Ragged:
    """Compute `run_lstm` with a `PackedSequence`."""
    packed = pack_padded_sequence(sequences.to_padded(), sequences.counts.cpu(), batch_first=True, enforce_sorted=False)
    packed_states, _ = lstm(packed)
    states, _ = pad_packed_sequence(packed_states)
    return sequences.with_values(states[sequences.positions, sequences.batch_index])


def run_lstm_bucketed(lstm: nn.LSTM, sequences: Ragged) -> Ragged:
    """Compute `run_lstm` on padded buckets of similar length, because the fused CPU kernel takes no packed input.

    Each direction is a separate call with the padding at the end, where it affects no returned state.
    """
    row_indices = sequences.with_values(torch.arange(len(sequences.values)))
    bucket_states = []
    bucket_rows = []
    for record_indices in _iter_length_buckets(sequences.counts):
        rows = row_indices.index_select(record_indices)
        bucket = rows.with_values(sequences.values.index_select(0, rows.values))
        time_steps = (rows.positions, rows.counts[rows.batch_index] - 1 - rows.positions)
        # `all_weights` has one entry per direction, so a unidirectional LSTM skips the reversed time steps.
        direction_states = [
            _run_direction(lstm, weights, bucket, steps * len(rows) + rows.batch_index)
            for weights, steps in zip(lstm.all_weights, time_steps, strict=False)
        ]
        bucket_states.append(torch.cat(direction_states, 1))
        bucket_rows.append(rows.values)
    return sequences.with_values(torch.cat(bucket_states).index_select(0, torch.cat(bucket_rows).argsort()))


def _iter_length_buckets(counts: Tensor) -> Iterator[Tensor]:
    lengths, indices = counts.sort(descending=True, stable=True)
    while len(indices):
        padded_sizes = lengths[0] * torch.arange(1, len(indices) + 1)
        bucket_size = int((padded_sizes <= _MAX_PADDING_RATIO * lengths.cumsum(0)).sum())
        yield indices[:bucket_size]
        lengths = lengths[bucket_size:]
        indices = indices[bucket_size:]


def _run_direction(lstm: nn.LSTM, weights: list[nn.Parameter], bucket: Ragged, flat_indices: Tensor) -> Tensor:
    """Run one direction. `flat_indices`, (R,), is each row's index in the flattened (time, record) padded input."""
    values = bucket.values
    shape = (int(bucket.counts.max()), len(bucket))
    padded = values.new_zeros(shape[0] * shape[1], values.shape[1]).index_copy(0, flat_indices, values)
    initial_state = values.new_zeros(1, len(bucket), lstm.hidden_size)
    states, _, _ = torch.lstm(
        padded.unflatten(0, shape),
        (initial_state, initial_state),
        tuple(weights),
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=lstm.training,
        bidirectional=False,
        batch_first=False,
    )
    return states.flatten(0, 1).index_select(0, flat_indices)
