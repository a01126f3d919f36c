"""The `ModelSpec` of the procedure model."""

from typing import Any

from diptych.config.model import ProcedureConfig
from diptych.data.records import Modality
from diptych.models.base import DualEncoder
from diptych.models.fusion.pooling import PairedPooling
from diptych.models.procedure.alignment import compute_state_affinities, find_best_alignment
from diptych.models.procedure.inputs import ProcedureInputBuilder
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict
from diptych.models.specs import ModelSpec
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary


class ProcedureSpec(ModelSpec[ProcedureConfig]):
    """Ordered steps and photos. A pair is explained by its ingredients and by the alignment of photos to steps."""

    kind = "procedure"
    config_class = ProcedureConfig
    is_sequential = True
    uses_ingredients = True
    allows_flips = True

    def get_rerank_depth(self, config: ProcedureConfig) -> int:
        return config.rerank_depth

    def build_text_inputs(
        self, config: ProcedureConfig, vocabulary: Vocabulary, lexicon: Lexicon
    ) -> ProcedureInputBuilder:
        return ProcedureInputBuilder(vocabulary, lexicon, config.nodes)

    def build_network(self, config: ProcedureConfig, input_dims: dict[str, int], dropout: float = 0.0) -> DualEncoder:
        # Importing torch_geometric takes seconds, and the steps that only read this spec's flags do not need it.
        from diptych.models.procedure.network import ProcedureNetwork

        return ProcedureNetwork(config, input_dims, dropout)

    def build_index_state(
        self, config: ProcedureConfig, modality: Modality, features: FeatureBatch, pooled: TensorDict
    ) -> FeatureBatch:
        # The features were cached as float16, so converting them back is lossless.
        state: FeatureBatch = {
            name: features[name].with_values(features[name].values.half())
            for name in ("siglip", "nodes", "title_node")
            if name in features
        }
        # "own" is the stored key of the network's unfused embedding.
        state.update(edges=features["edges"], own=Ragged.from_single_rows(pooled["network_output"]))
        if modality == "images":
            # A (P, 0) tensor, whose `counts` give the number of photos even without SigLIP.
            state["photos"] = features["resnet"].with_values(features["resnet"].values[:, :0])
        elif config.nodes == "siglip" and state["siglip"].values.shape == state["nodes"].values.shape:
            del state["siglip"]  # It equals `nodes`.
        return state

    def explain_pair(
        self, text: FeatureBatch, images: FeatureBatch, class_names: list[str], pooling: PairedPooling
    ) -> dict[str, Any]:
        step_ingredients = _group_ingredient_names(text["edges"], int(text["nodes"].counts), class_names)
        photo_ingredients = _group_ingredient_names(images["edges"], int(images["photos"].counts), class_names)
        aligned_steps = find_best_alignment(compute_state_affinities(text, images, pooling)[0])
        return {
            "steps": [{"step": number, "ingredients": names} for number, names in enumerate(step_ingredients, 1)],
            "photos": [
                {
                    "photo": photo_index + 1,
                    "ingredients": photo_ingredients[photo_index],
                    "step": step_index + 1,
                    "shared": [name for name in photo_ingredients[photo_index] if name in step_ingredients[step_index]],
                }
                for photo_index, step_index in enumerate(aligned_steps)
            ],
        }


def _group_ingredient_names(edges: Ragged, item_count: int, ingredient_names: list[str]) -> list[list[str]]:
    """Return the names of the ingredients of each step, or of each photo, of one record."""
    names_by_item: list[list[str]] = [[] for _ in range(item_count)]
    for item_index, ingredient_id in edges.values.tolist():
        names_by_item[item_index].append(ingredient_names[ingredient_id])
    return names_by_item
