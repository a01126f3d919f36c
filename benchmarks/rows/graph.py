"""A training epoch of the procedure model, against the same model on HeteroData with PyG's DataLoader, in fp32.

Both have the same weights, losses and fused optimizer, and their losses must agree. The features are random, of the
default encoders' widths. A record has 3 to 12 steps, 1 to 6 photos and a title, and the lexicon has 1,000 names.
"""

import copy

import torch
from timing import print_row, time_interleaved
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_geometric.data import Batch, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_dense_batch

from diptych.config import Config
from diptych.models import losses
from diptych.models.base import PairedFeatures
from diptych.models.procedure.inputs import INGREDIENT_NODE_TYPE, STEP_NODE_TYPE
from diptych.models.procedure.network import ProcedureNetwork, compute_pair_loss, mine_hard_pairs
from diptych.models.ragged import Ragged
from diptych.training.distributed import compute_sharded
from diptych.training.trainer import build_optimizer, run_optimizer_step

INPUT_DIMS = {"classes": 1000, "nodes": 768, "siglip": 768, "resnet": 2048}
BATCH_SIZE = Config().train.batch_size


def generate_procedures(record_count):
    step_counts = torch.randint(3, 13, (record_count,))
    photo_counts = torch.randint(1, 7, (record_count,))
    # Ingredient frequencies follow Zipf's law.
    ingredient_ids = torch.multinomial(1 / torch.arange(1, INPUT_DIMS["classes"] + 1).expand(record_count, -1), 10)

    def generate_features(counts, name):
        return Ragged(torch.randn(int(counts.sum()), INPUT_DIMS[name]).half(), counts)

    def generate_edges(counts):
        edge_lists = []
        for item_count, record_ingredient_ids in zip(counts, ingredient_ids, strict=True):
            edges = (torch.rand(item_count, 10) < 0.2).nonzero()
            edge_lists.append(torch.stack([edges[:, 0], record_ingredient_ids[edges[:, 1]]], 1))
        return Ragged(torch.cat(edge_lists), list(map(len, edge_lists)))

    images = {
        "resnet": generate_features(photo_counts, "resnet"),
        "siglip": generate_features(photo_counts, "siglip"),
        "edges": generate_edges(photo_counts),
    }
    texts = {
        "nodes": generate_features(step_counts, "nodes"),
        "title_node": generate_features(torch.ones_like(step_counts), "nodes"),
        "edges": generate_edges(step_counts),
    }
    return PairedFeatures(images, texts, torch.zeros(record_count, 0), torch.arange(record_count)[:, None])


def build_hetero_graph(pairs, row):
    record = pairs.select_rows(torch.tensor([row]))
    step_edges = record.texts["edges"].values
    photo_edges = record.images["edges"].values
    ingredient_ids, node_indices = torch.cat([step_edges[:, 1], photo_edges[:, 1]]).unique(return_inverse=True)
    graph = HeteroData()
    graph["ingredient"].update({"lexicon_id": ingredient_ids, "num_nodes": len(ingredient_ids)})
    graph["step"].x = record.texts["nodes"].values
    graph["title"].x = record.texts["title_node"].values
    graph["photo"].x = torch.cat([record.images[name].values for name in ("resnet", "siglip")], 1)
    graph["ingredient", "step"].edge_index = torch.stack([node_indices[: len(step_edges)], step_edges[:, 0]])
    graph["ingredient", "photo"].edge_index = torch.stack([node_indices[len(step_edges) :], photo_edges[:, 0]])
    return graph


def build_conditioned_graph(text_graph, photo_graph):
    """Return `text_graph` with only the edges of ingredients that have a photo edge in `photo_graph`."""
    graph = HeteroData()
    for node_type in "step", "title", "ingredient":
        graph[node_type].update(text_graph[node_type])
    edge_index = text_graph["ingredient", "step"].edge_index
    step_ingredient_ids = text_graph["ingredient"].lexicon_id[edge_index[0]]
    photo_ingredient_ids = photo_graph["ingredient"].lexicon_id[photo_graph["ingredient", "photo"].edge_index[0]]
    graph["ingredient", "step"].edge_index = edge_index[:, torch.isin(step_ingredient_ids, photo_ingredient_ids)]
    return graph


def compute_stock_losses(network, batch):
    """Compute the loss terms of `network`, which must have one graph layer, on a PyG `Batch`."""

    def project_nodes(features, node_type):
        return network.text_nodes({"nodes": features}) + network.node_types[node_type]

    def encode_nodes(graphs, node_type, nodes, layers):
        ingredients = lexicon.index_select(0, graphs["ingredient"].lexicon_id)
        edge_index = graphs["ingredient", node_type].edge_index
        nodes = layers.feed_forward[0](layers.to_items[0](ingredients, nodes, edge_index))
        padded_nodes, mask = to_dense_batch(nodes, graphs[node_type].batch)
        return pack_padded_sequence(padded_nodes, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)

    def encode_texts(graphs, head):
        steps = encode_nodes(graphs, "step", project_nodes(graphs["step"].x, STEP_NODE_TYPE), network.text_graph)
        states, step_counts = pad_packed_sequence(network.step_lstm(steps)[0], batch_first=True)
        mean_states = states.sum(1) / step_counts[:, None].to(network.device)
        titles = project_nodes(graphs["title"].x, STEP_NODE_TYPE)
        return functional.normalize(head(torch.cat([mean_states, titles], 1))).float()

    records = batch.to_data_list()
    batch = batch.to(network.device)
    lexicon = project_nodes(network.lexicon, INGREDIENT_NODE_TYPE)
    resnet, siglip = batch["photo"].x.split([INPUT_DIMS["resnet"], INPUT_DIMS["siglip"]], 1)
    photo_nodes = network.photo_nodes({"resnet": resnet, "siglip": siglip})
    _, (final_states, _) = network.photo_lstm(encode_nodes(batch, "photo", photo_nodes, network.image_graph))
    images = functional.normalize(final_states[0]).float()
    texts = encode_texts(batch, network.text_head)
    pair_mask = torch.eye(len(records), dtype=torch.bool, device=network.device)
    mined_pairs = mine_hard_pairs(images, texts, pair_mask)
    graphs = [build_conditioned_graph(records[text], records[image]) for text, image in mined_pairs.tolist()]
    conditioned_texts = encode_texts(Batch.from_data_list(graphs).to(network.device), network.pair_head)
    return {
        "contrastive": losses.compute_contrastive_loss(images, texts, pair_mask),
        "pair": compute_pair_loss(conditioned_texts, images, mined_pairs, pair_mask, network.config.margin),
    }


def build_epoch_functions(record_count, device, stock_in_bf16=False):
    """Return a "diptych" and a "stock" function that each train for one epoch.

    Raises:
        AssertionError: Diptych's losses on `device` differ from the stock losses on the CPU.
    """
    torch.manual_seed(0)
    config = Config()
    pairs = generate_procedures(record_count)
    network = ProcedureNetwork(config.procedure, INPUT_DIMS, config.train.dropout).eval()
    network.fit_inputs(pairs, torch.randn(INPUT_DIMS["classes"], INPUT_DIMS["nodes"]))
    graphs = [build_hetero_graph(pairs, row) for row in range(record_count)]
    expected = compute_stock_losses(network, Batch.from_data_list(graphs[:BATCH_SIZE]))
    actual = network.to(device)(pairs, torch.arange(BATCH_SIZE), 0, compute_sharded)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3, check_device=False)
    stock_network = copy.deepcopy(network.train())
    optimizer = build_optimizer(network, config.train.learning_rate)
    stock_optimizer = build_optimizer(stock_network, config.train.learning_rate)

    def train_diptych_epoch():
        for rows in torch.randperm(record_count).split(BATCH_SIZE):
            terms = run_optimizer_step(optimizer, network(pairs, rows, 0, compute_sharded))
        return float(terms["pair"])  # The conversion synchronizes with the device.

    def train_stock_epoch():
        for batch in DataLoader(graphs, BATCH_SIZE, shuffle=True):
            with torch.autocast(device.type, torch.bfloat16, enabled=stock_in_bf16):
                terms = compute_stock_losses(stock_network, batch)
            terms = run_optimizer_step(stock_optimizer, terms)
        return float(terms["pair"])

    return {"diptych": train_diptych_epoch, "stock": train_stock_epoch}


def run_benchmark(options):
    record_count = options.select_by_size(1, 6, 30) * BATCH_SIZE
    seconds, _ = time_interleaved(build_epoch_functions(record_count, torch.device("cpu")), 3)
    title = f"An epoch of the graph model, {record_count:,} records"
    print_row(title, seconds["diptych"], "HeteroData, PyG's DataLoader, fp32", seconds["stock"], target=2)
