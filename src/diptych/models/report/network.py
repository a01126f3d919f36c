"""The report network: images and a report, with optional class labels (CN114661933A)."""

import torch
from torch import Tensor, nn

from diptych.config.model import ReportConfig
from diptych.models import losses
from diptych.models.base import ComputeSharded, DualEncoder, FeatureProjection, PairedFeatures
from diptych.models.inputs import select_input_dims
from diptych.models.ragged import FeatureBatch, TensorDict, select_records
from diptych.models.report.text_cnn import TextCnn


class ReportNetwork(DualEncoder):
    """An image, a text and a label branch. A shared gate and linear layer map each output x' to the common space:

        x = FC((1 + sigmoid(FC(x'))) * x')
        loss = centre_weight * center loss + alpha * label loss + contrastive_weight * InfoNCE

    The label branch is used by the loss only. See `ModelSpec.build_network` for the arguments.
    """

    def __init__(self, config: ReportConfig, input_dims: dict[str, int], dropout: float) -> None:
        super().__init__()
        hidden_dim = config.width
        sentence_dims = select_input_dims("texts", input_dims)
        self.config = config
        self.class_count = input_dims["classes"]
        self.image_branch = FeatureProjection(select_input_dims("images", input_dims), hidden_dim, dropout)
        self.text_cnn = TextCnn(input_dims["words"], input_dims["word_vectors"], hidden_dim, dropout)
        self.sentence_branch = FeatureProjection(sentence_dims, hidden_dim, dropout) if sentence_dims else None
        self.gate = nn.Linear(hidden_dim, hidden_dim)
        self.common = nn.Linear(hidden_dim, hidden_dim)
        if self.class_count:
            label_input = nn.Linear(self.class_count, hidden_dim)
            label_output = nn.Linear(hidden_dim, hidden_dim)
            self.label_branch = nn.Sequential(label_input, nn.ReLU(), label_output)
            self.label_head = nn.Linear(hidden_dim, self.class_count)
            # Initialize the class centers orthogonally. If they start close together, the center loss is minimized by
            # a few of them diverging.
            nn.init.normal_(label_input.weight, std=3)
            nn.init.orthogonal_(label_output.weight)
            nn.init.orthogonal_(self.common.weight)

    def fit_inputs(self, train: PairedFeatures, pretrained_embeddings: Tensor) -> None:
        self.text_cnn.load_word_vectors(pretrained_embeddings)
        self.image_branch.fit(train.images)
        if self.sentence_branch:
            self.sentence_branch.fit(train.texts)

    def encode_images(self, images: FeatureBatch) -> Tensor:
        return self._project_to_common_space(_project_means(self.image_branch, images))

    def encode_texts(self, texts: FeatureBatch) -> Tensor:
        hidden = self.text_cnn(texts["words"])
        if self.sentence_branch:
            hidden = hidden + _project_means(self.sentence_branch, texts)
        return self._project_to_common_space(hidden)

    def encode_labels(self, labels: Tensor) -> Tensor:
        """Embed multi-hot labels. Shapes: (N, C) -> (N, D)."""
        return self._project_to_common_space(self.label_branch(labels))

    def compute_label_scores(self, embeddings: Tensor) -> Tensor | None:
        return self.label_head(embeddings) if self.class_count else None

    def forward(self, pairs: PairedFeatures, rows: Tensor, epoch: int, compute_sharded: ComputeSharded) -> TensorDict:
        def encode_image_shard(shard: Tensor) -> Tensor:
            return self.encode_images(select_records(pairs.images, shard, self.device))

        def encode_text_shard(shard: Tensor) -> Tensor:
            return self.encode_texts(select_records(pairs.texts, shard, self.device))

        images = compute_sharded(encode_image_shard, rows)
        texts = compute_sharded(encode_text_shard, rows)
        contrastive_weight = self.config.contrastive_weight
        if not contrastive_weight and not self.class_count:
            # Without labels there is no other loss.
            contrastive_weight = 1.0
        terms = {}
        if contrastive_weight:
            pair_mask = pairs.get_pair_mask(rows).to(self.device)
            terms["contrastive"] = contrastive_weight * losses.compute_contrastive_loss(images, texts, pair_mask)
        if self.class_count:
            terms.update(self._compute_label_losses(images, texts, pairs.labels[rows].to(self.device)))
        return terms

    def _compute_label_losses(self, images: Tensor, texts: Tensor, labels: Tensor) -> TensorDict:
        label_embeddings = self.encode_labels(labels)
        class_embeddings = self.encode_labels(torch.eye(self.class_count, device=self.device))
        centers = losses.compute_class_centers(label_embeddings, labels, class_embeddings)
        image_center_loss = losses.compute_center_loss(images, labels, centers)
        center_loss = image_center_loss + losses.compute_center_loss(texts, labels, centers)
        is_norm_loss = self.config.label_loss == "norm"
        compute_loss = losses.compute_label_norm_loss if is_norm_loss else losses.compute_label_cross_entropy
        branch_losses = [compute_loss(self.label_head(output), labels) for output in (images, texts, label_embeddings)]
        alpha = 0.1 / (self.class_count - 1) if self.config.alpha is None else self.config.alpha
        return {"centre": self.config.centre_weight * center_loss, "label": alpha * torch.stack(branch_losses).sum()}

    def _project_to_common_space(self, hidden: Tensor) -> Tensor:
        hidden = hidden.relu()
        if self.config.attention:
            hidden = (1 + self.gate(hidden).sigmoid()) * hidden
        return self.common(hidden)


def _project_means(projection: FeatureProjection, features: FeatureBatch) -> Tensor:
    return projection({name: features[name].mean() for name in projection.input_names})
