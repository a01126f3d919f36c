"""The table of model kinds.

To add a kind, subclass `ModelSpec` in a new package and list it in `MODEL_SPECS`. Add its name to
`diptych.data.records.Kind` and to `DataConfig.kind`, and a section of that name to `Config`.
"""

import pkgutil
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from diptych.config import Config
from diptych.config.base import Section
from diptych.data.records import Kind, Modality
from diptych.models.base import DualEncoder
from diptych.models.fusion.pooling import PairedPooling
from diptych.models.inputs import TextInputBuilder
from diptych.models.ragged import FeatureBatch, TensorDict
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary

ConfigT = TypeVar("ConfigT", bound=Section)

MODEL_SPECS: dict[Kind, str] = {
    "report": "diptych.models.report.spec:ReportSpec",
    "procedure": "diptych.models.procedure.spec:ProcedureSpec",
}
"""Each kind's `ModelSpec` subclass, as "module:Class"."""


class ModelSpec(ABC, Generic[ConfigT]):
    """A model kind's inputs, network and index state. Training and retrieval are written against this interface."""

    kind: ClassVar[Kind]
    config_class: type[ConfigT]
    is_sequential: ClassVar[bool]
    """Whether the order of a record's images and sentences is meaningful."""
    uses_ingredients: ClassVar[bool]
    """Whether the classes are a lexicon's ingredients, detected per image. Otherwise they are the records' labels."""
    allows_flips: ClassVar[bool]
    """Whether augmentation may mirror an image."""

    def get_config(self, config: Config) -> ConfigT:
        """Return this kind's section of `config`."""
        return getattr(config, self.kind)

    def get_rerank_depth(self, config: ConfigT) -> int:
        """Return how many candidates a re-ranker reorders, or 0 if none is trained."""
        return 0

    @abstractmethod
    def build_text_inputs(self, config: ConfigT, vocabulary: Vocabulary, lexicon: Lexicon) -> TextInputBuilder:
        """Return the function from records to text features."""

    @abstractmethod
    def build_network(self, config: ConfigT, input_dims: dict[str, int], dropout: float = 0.0) -> DualEncoder:
        """Return an untrained network.

        Args:
            config: This kind's config section.
            input_dims: The dimension of each frozen feature by name, the number of `classes` and of `words`, and the
                dimension of the `word_vectors`.
            dropout: The dropout probability on the inputs.
        """

    @abstractmethod
    def build_index_state(
        self, config: ConfigT, modality: Modality, features: FeatureBatch, pooled: TensorDict
    ) -> FeatureBatch:
        """Select what an index stores per embedding, for re-ranking and `explain_pair`. Exclude text and pixels.

        Args:
            config: This kind's config section.
            modality: The modality of `features`.
            features: The input features of N records.
            pooled: The result of `RetrievalModel.pool_features` for them.
        """

    @abstractmethod
    def explain_pair(
        self, text: FeatureBatch, images: FeatureBatch, class_names: list[str], pooling: PairedPooling
    ) -> dict[str, Any]:
        """Return a JSON explanation of one pair.

        Args:
            text: The float32 index state of one text.
            images: The float32 index state of one record's images.
            class_names: The classifier's labels or ingredients.
            pooling: The model's fitted pooling.
        """


def get_model_spec(kind: Kind) -> ModelSpec[Any]:
    return pkgutil.resolve_name(MODEL_SPECS[kind])()
