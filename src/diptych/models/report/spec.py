"""The `ModelSpec` of the report model."""

from typing import Any

from diptych.config.model import ReportConfig
from diptych.data.records import Modality
from diptych.models.fusion.pooling import PairedPooling
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict
from diptych.models.report.inputs import ReportInputBuilder
from diptych.models.report.network import ReportNetwork
from diptych.models.specs import ModelSpec
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary

_MAX_EXPLAINED_CLASSES = 5


class ReportSpec(ModelSpec[ReportConfig]):
    """An unordered set of images and a text. A pair is explained by each modality's most probable classes."""

    kind = "report"
    config_class = ReportConfig
    is_sequential = False
    uses_ingredients = False
    # Reports distinguish left from right.
    allows_flips = False

    def build_text_inputs(self, config: ReportConfig, vocabulary: Vocabulary, lexicon: Lexicon) -> ReportInputBuilder:
        return ReportInputBuilder(vocabulary, lexicon)

    def build_network(self, config: ReportConfig, input_dims: dict[str, int], dropout: float = 0.0) -> ReportNetwork:
        return ReportNetwork(config, input_dims, dropout)

    def build_index_state(
        self, config: ReportConfig, modality: Modality, features: FeatureBatch, pooled: TensorDict
    ) -> FeatureBatch:
        if "label_head" not in pooled:
            return {}
        if "posterior" in pooled:
            probabilities = pooled["posterior"]
        elif config.label_loss == "norm":
            probabilities = pooled["label_head"].clamp(0, 1)
        else:
            probabilities = pooled["label_head"].softmax(1)
        return {"classes": Ragged.from_single_rows(probabilities)}

    def explain_pair(
        self, text: FeatureBatch, images: FeatureBatch, class_names: list[str], pooling: PairedPooling
    ) -> dict[str, Any]:
        return {
            "image_classes": _select_top_classes(images, class_names),
            "text_classes": _select_top_classes(text, class_names),
        }


def _select_top_classes(state: FeatureBatch, class_names: list[str]) -> dict[str, float]:
    if not class_names:
        return {}
    probabilities = zip(class_names, state["classes"].values[0].tolist(), strict=True)
    return dict(sorted(probabilities, key=lambda item: -item[1])[:_MAX_EXPLAINED_CLASSES])
