"""Two ranks compute the gradients of one rank with the same global batch. Each rank runs this file as a script."""

import os
import subprocess
import sys

import torch
from safetensors.torch import load_file, save_file

from diptych.models.base import PairedFeatures
from diptych.models.ragged import Ragged
from diptych.models.specs import get_model_spec
from diptych.training import distributed

INPUT_DIMS = {"resnet": 5, "classes": 3, "words": 9, "word_vectors": 4, "nodes": 4}
# Each is (kind, network settings, batch size). The last two have unequal shards, and the last has unused parameters.
CASES = [
    ("report", {}, 8),
    ("procedure", {"loss": "triplet", "layers": 2}, 8),
    ("report", {}, 7),
    ("procedure", {"rerank_depth": 0}, 7),
]


def build_pairs():
    torch.manual_seed(0)
    counts = [1, 2, 3, 1, 2, 3, 1, 2]
    edges = Ragged.from_single_rows(torch.stack([torch.zeros(8, dtype=torch.long), torch.arange(8) % 3], 1))
    images = {"resnet": Ragged(torch.randn(15, 5), counts), "edges": edges}
    texts = {"words": Ragged(torch.randint(9, (15,)), counts), "nodes": Ragged(torch.randn(15, 4), counts)}
    texts.update(edges=edges, title_node=Ragged.from_single_rows(torch.randn(8, 4)))
    return PairedFeatures(images, texts, torch.eye(3)[torch.arange(8) % 3], torch.arange(8)[:, None])


def compute_case_gradients(kind, settings, batch_size):
    pairs = build_pairs()
    torch.manual_seed(1)
    spec = get_model_spec(kind)
    network = spec.build_network(spec.config_class(width=6, **settings), INPUT_DIMS)
    network.fit_inputs(pairs, torch.randn(INPUT_DIMS["words" if kind == "report" else "classes"], 4))
    compute_losses = distributed.wrap_in_ddp(
        network, lambda rows, epoch: network(pairs, rows, epoch, distributed.compute_sharded)
    )
    # DDP reports an incomplete reduction only in the following step.
    for _ in range(2):
        network.zero_grad()
        sum(compute_losses(torch.arange(batch_size), 99).values()).backward()
    return {name: parameter.grad for name, parameter in network.named_parameters() if parameter.grad is not None}


def compute_gradients():
    return {
        f"{case_index}.{name}": gradient
        for case_index, case in enumerate(CASES)
        for name, gradient in compute_case_gradients(*case).items()
    }


def test_two_rank_gradients_match_one_rank(tmp_path):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    processes = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment) for rank in range(2)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected = compute_gradients()
    for rank in range(2):
        torch.testing.assert_close(load_file(tmp_path / str(rank)), expected, atol=1e-5, rtol=1e-4)


if __name__ == "__main__":
    _, rank, directory = sys.argv
    torch.distributed.init_process_group("gloo", f"file://{directory}/rendezvous", rank=int(rank), world_size=2)
    save_file(compute_gradients(), f"{directory}/{rank}")
    torch.distributed.destroy_process_group()
