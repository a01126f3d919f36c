"""Configuration of the encoders, the two models and their training. The defaults are the `default` preset."""

from typing import Literal

from pydantic import Field

from diptych.config.base import Section

Precision = Literal["fp32", "bf16", "int8"]


class VocabularyConfig(Section):
    min_count: int = Field(5, ge=1)
    """Minimum count of a word in the training split. Rarer words, and one patient's, are out-of-vocabulary."""
    dimensions: int = Field(300, ge=1)
    """Dimension of the CBOW word vectors."""
    lexicon: str | None = None
    """A UTF-8 file of ingredient names, one per line, used instead of the names in the training records."""
    max_ingredients: int = Field(2000, ge=1)
    """Maximum size of the lexicon. The most frequent names in the training split are kept."""


class EncodersConfig(Section):
    resnet: str = "timm/resnet50.a1_in1k"
    """A timm ResNet: a hub id, `ID@COMMIT`, or a directory. The presets' encoders default to a fixed commit."""
    image_size: int = Field(224, ge=32, le=1024)
    """Height and width of the ResNet's input, in pixels."""
    siglip: str | None = "google/siglip2-base-patch16-224"
    """A fixed-resolution SigLIP model, or null to disable SigLIP."""
    bert: str = "google-bert/bert-base-multilingual-cased"
    """A BERT model, used only when `procedure.nodes` is `bert`."""
    precision: Precision | None = None
    """Inference precision. By default the fastest that the hardware supports. `DIPTYCH_PRECISION` overrides it."""


class ClassifierConfig(Section):
    tuned_stages: int | None = Field(None, ge=0, le=4)
    """Number of final ResNet stages to fine-tune. The frozen stages' output is cached. By default 1, or 0 with SigLIP,
    where fine-tuning gains little for its cost."""
    augmented_views: int = Field(1, ge=0, le=16)
    """Seeded random resized crops of each training image, besides the original. Step photos are also flipped."""
    epochs: int = Field(4, ge=1)
    """Maximum number of epochs. Each uses one view of every training image."""
    patience: int = Field(3, ge=1)
    """Early stopping: the number of epochs allowed without a better validation score."""
    batch_size: int = Field(32, ge=2)
    """Global batch size over all ranks, in photos or in reports' image sets."""
    learning_rate: float = Field(1e-3, gt=0)
    """Peak learning rate of AdamW."""
    folds: int = Field(2, ge=1)
    """Number of folds for the out-of-fold ingredient predictions that the image graph trains on. 1 disables them."""


class TuningConfig(Section):
    layers: int = Field(0, ge=0)
    """Number of final layers to fine-tune in each SigLIP tower. Every epoch encodes every image, so use a GPU."""
    epochs: int = Field(5, ge=1)
    """Maximum number of epochs."""
    patience: int = Field(2, ge=1)
    """Early stopping: the number of epochs allowed without a better validation score."""
    batch_size: int = Field(32, ge=2)
    """Global batch size over all ranks, in records."""
    learning_rate: float = Field(2e-5, gt=0)
    """Peak learning rate of AdamW."""


class ReportConfig(Section):
    width: int = Field(256, ge=1)
    """Dimension of the three branches and of the shared embedding space."""
    attention: bool = True
    """Enable the cross-modal attention gate."""
    centre_weight: float = Field(1.0, ge=0)
    """Weight of the contrastive center loss, L1."""
    alpha: float | None = Field(1.0, ge=0)
    """Weight of the label loss, L2. Null means 0.1 / (classes - 1), since L1 shrinks with the number of classes."""
    label_loss: Literal["norm", "cross_entropy"] = "cross_entropy"
    """L2 as the Euclidean norm of the error, or as cross-entropy."""
    contrastive_weight: float = Field(1.0, ge=0)
    """Weight of the image-text contrastive loss. Without labels it is the only loss."""


class ProcedureConfig(Section):
    width: int = Field(256, ge=2)
    """Dimension of the graph nodes and of the shared embedding space."""
    nodes: Literal["siglip", "bert", "words"] = "siglip"
    """The encoder of steps, titles and ingredient names."""
    layers: int = Field(1, ge=0)
    """T, the number of graph layers."""
    sigma: float = Field(0.5, ge=0, le=1)
    """Weight of the aggregated neighbor messages in a node update."""
    text_readout: Literal["bilstm", "lstm"] = "bilstm"
    """The recurrent network over the steps."""
    loss: Literal["contrastive", "triplet"] = "contrastive"
    """The image-text matching loss."""
    margin: float = Field(0.3, gt=0)
    """The triplet loss's margin."""
    warmup_epochs: int = Field(10, ge=0)
    """Epochs in which the triplet loss uses all violating negatives, before it switches to the hardest negative."""
    rerank_depth: int = Field(20, ge=0)
    """Number of top candidates to re-rank, if re-ranking improves the validation score. 0 disables the re-ranker."""


class TrainConfig(Section):
    epochs: int = Field(30, ge=1)
    """Maximum number of epochs."""
    patience: int = Field(6, ge=1)
    """Early stopping: the number of epochs allowed without a better validation score."""
    batch_size: int = Field(64, ge=2)
    """Global batch size over all ranks, in records."""
    learning_rate: float = Field(1e-3, gt=0)
    """Peak learning rate of AdamW."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout probability on the inputs of each branch."""
    blend: bool = True
    """Score fusion of the network's embedding, the frozen features and the class posteriors, fitted on validation."""
