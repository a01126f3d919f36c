"""The procedure network: ordered step texts and step photos (CN115438215A)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from diptych.config.model import ProcedureConfig
from diptych.models import losses
from diptych.models.base import ComputeSharded, DualEncoder, FeatureProjection, PairedFeatures
from diptych.models.inputs import select_input_dims
from diptych.models.procedure.graph import IngredientGraph
from diptych.models.procedure.inputs import INGREDIENT_NODE_TYPE, STEP_NODE_TYPE
from diptych.models.procedure.lstm import run_lstm
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict, select_records

_TEXT_INPUTS = ("nodes", "title_node", "edges")


class ProcedureNetwork(DualEncoder):
    """A step-ingredient graph followed by a BiLSTM, and a photo-ingredient graph followed by an LSTM.

    Both towers return unit vectors. `encode_conditioned_texts` is the patent's text encoder. It reads both modalities,
    so it is used for re-ranking only. See `ModelSpec.build_network` for the arguments.
    """

    def __init__(self, config: ProcedureConfig, input_dims: dict[str, int], dropout: float) -> None:
        super().__init__()
        hidden_dim = config.width
        direction_count = 2 if config.text_readout == "bilstm" else 1
        step_state_dim = hidden_dim // direction_count
        self.config = config
        self.lexicon = nn.Buffer(torch.zeros(input_dims["classes"], input_dims["nodes"]))
        self.text_nodes = FeatureProjection({"nodes": input_dims["nodes"]}, hidden_dim, dropout)
        self.node_types = nn.Parameter(torch.zeros(2, hidden_dim))
        self.photo_nodes = FeatureProjection(select_input_dims("images", input_dims), hidden_dim, dropout)
        self.text_graph = IngredientGraph(hidden_dim, config.layers, config.sigma)
        self.image_graph = IngredientGraph(hidden_dim, config.layers, config.sigma)
        self.step_lstm = nn.LSTM(hidden_dim, step_state_dim, bidirectional=direction_count == 2)
        self.photo_lstm = nn.LSTM(hidden_dim, hidden_dim)
        self.text_head = nn.Linear(step_state_dim * direction_count + hidden_dim, hidden_dim)
        self.pair_head = nn.Linear(step_state_dim * direction_count + hidden_dim, hidden_dim)
        # The title's weights start at zero, so that a model trained without titles ignores the title of a query.
        for head in self.text_head, self.pair_head:
            head.weight.data[:, -hidden_dim:] = 0

    def fit_inputs(self, train: PairedFeatures, pretrained_embeddings: Tensor) -> None:
        self.lexicon.copy_(pretrained_embeddings)
        self.text_nodes.fit(train.texts)
        self.photo_nodes.fit(train.images)

    def encode_images(self, images: FeatureBatch) -> Tensor:
        return self._encode_image_graph(images, self._project_ingredients(images["edges"]))

    def encode_texts(self, texts: FeatureBatch) -> Tensor:
        return self._encode_text_graph(self._project_steps(texts), self._project_ingredients(texts["edges"]))

    def encode_conditioned_texts(self, texts: FeatureBatch, photo_edges: Ragged) -> Tensor:
        """Embed text i with only those of its ingredients that are also in `photo_edges` of record i: (N, D)."""
        steps = self._project_steps(texts)
        return self._encode_text_graph(steps, self._project_ingredients(texts["edges"]), photo_edges)

    def forward(self, pairs: PairedFeatures, rows: Tensor, epoch: int, compute_sharded: ComputeSharded) -> TensorDict:
        pair_mask = pairs.get_pair_mask(rows).to(self.device)
        # Each text is encoded up to four times per batch, so its nodes are projected once, here.
        text_features = {name: pairs.texts[name] for name in _TEXT_INPUTS}
        steps = self._project_steps(select_records(text_features, rows, self.device))
        photo_edges = select_records({"edges": pairs.images["edges"]}, rows, self.device)["edges"]
        ingredients = self._project_ingredients(steps["edges"], photo_edges)
        image_features = {name: pairs.images[name] for name in (*self.photo_nodes.input_names, "edges")}

        def encode_image_shard(shard: Tensor) -> Tensor:
            return self._encode_image_graph(select_records(image_features, shard, self.device), ingredients)

        def encode_text_shard(shard: Tensor) -> Tensor:
            return self._encode_text_graph(select_records(steps, shard), ingredients)

        def encode_pair_shard(shard: Tensor) -> Tensor:
            shard_steps = select_records(steps, shard[:, 0])
            return self._encode_text_graph(shard_steps, ingredients, photo_edges.index_select(shard[:, 1]))

        images = compute_sharded(encode_image_shard, rows)
        texts = compute_sharded(encode_text_shard, torch.arange(len(rows)))
        margin = self.config.margin
        if self.config.loss == "triplet":
            hardest_negative = epoch >= self.config.warmup_epochs
            terms = {"triplet": losses.compute_triplet_loss(images, texts, pair_mask, margin, hardest_negative)}
        else:
            terms = {"contrastive": losses.compute_contrastive_loss(images, texts, pair_mask)}
        if self.config.rerank_depth:
            mined_pairs = mine_hard_pairs(images, texts, pair_mask)
            conditioned_texts = compute_sharded(encode_pair_shard, mined_pairs)
            terms["pair"] = compute_pair_loss(conditioned_texts, images, mined_pairs, pair_mask, margin)
        return terms

    def _project_nodes(self, features: Tensor, node_type: int) -> Tensor:
        return self.text_nodes({"nodes": features}) + self.node_types[node_type]

    def _project_ingredients(self, *edge_sets: Ragged) -> Tensor:
        """Return (C, D) ingredient embeddings. The rows that no edge refers to are left at zero."""
        ingredient_ids = torch.cat([edges.values[:, 1] for edges in edge_sets]).unique()
        nodes = self._project_nodes(self.lexicon[ingredient_ids], INGREDIENT_NODE_TYPE)
        return nodes.new_zeros(len(self.lexicon), nodes.shape[1]).index_copy(0, ingredient_ids, nodes)

    def _project_steps(self, texts: FeatureBatch) -> FeatureBatch:
        projected = {
            name: texts[name].with_values(self._project_nodes(texts[name].values, STEP_NODE_TYPE))
            for name in ("nodes", "title_node")
        }
        return {**projected, "edges": texts["edges"]}

    def _encode_image_graph(self, images: FeatureBatch, ingredients: Tensor) -> Tensor:
        photos = images["resnet"].with_values(self.photo_nodes({name: rows.values for name, rows in images.items()}))
        states = run_lstm(self.photo_lstm, self.image_graph(photos, ingredients, images["edges"]))
        return functional.normalize(states.values.index_select(0, states.offsets + states.counts - 1))

    def _encode_text_graph(self, steps: FeatureBatch, ingredients: Tensor, photo_edges: Ragged | None = None) -> Tensor:
        edges = steps["edges"]
        head = self.text_head
        if photo_edges is not None:
            step_keys = edges.batch_index * len(ingredients) + edges.values[:, 1]
            photo_keys = photo_edges.batch_index * len(ingredients) + photo_edges.values[:, 1]
            edges = edges.filter_rows(torch.isin(step_keys, photo_keys))
            head = self.pair_head
        states = run_lstm(self.step_lstm, self.text_graph(steps["nodes"], ingredients, edges))
        return functional.normalize(head(torch.cat([states.mean(), steps["title_node"].mean()], 1)))


def mine_hard_pairs(images: Tensor, texts: Tensor, pair_mask: Tensor) -> Tensor:
    """Return (3 N, 2) rows of (text index, image index): positives, then each text's and each image's hardest negative.

    Shapes: unit vectors images (N, D) and texts (N, D), pair_mask (N, N).
    """
    negative_similarities = (texts @ images.T).detach().masked_fill(pair_mask, -torch.inf).cpu()
    indices = torch.arange(len(pair_mask))
    text_indices = torch.cat([indices, indices, negative_similarities.argmax(0)])
    image_indices = torch.cat([indices, negative_similarities.argmax(1), indices])
    return torch.stack([text_indices, image_indices], 1)


def compute_pair_loss(
    conditioned_texts: Tensor, images: Tensor, mined_pairs: Tensor, pair_mask: Tensor, margin: float
) -> Tensor:
    """Compute the triplet loss of each positive pair against its two hardest negatives, from `mine_hard_pairs`.

    Shapes: conditioned_texts (3 N, D), images (N, D), mined_pairs (3 N, 2), pair_mask (N, N).
    """
    paired_images = images.index_select(0, mined_pairs[:, 1].to(images.device))
    distances = (conditioned_texts - paired_images).norm(dim=1).view(3, -1)
    has_negative = ~pair_mask.all(1)
    return ((distances[0] - distances[1:] + margin).relu() * has_negative).mean()
