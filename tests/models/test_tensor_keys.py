import pytest

from diptych.models.tensor_keys import from_stored_key, to_stored_key

# The right-hand sides are keys of released models.
KEYS = {
    "network.image_branch.scalers.resnet.mean": "network/image_branch.standardise.resnet.mean",
    "network.step_lstm.weight_ih_l0_reverse": "network/step_reader.weight_ih_l0_reverse",
    "pooling.images.principal_axes": "images.centres/axes",
    "pooling.texts.ingredient_vectors": "texts.centres/names",
    "class_ensembles.texts.probe.bias": "texts.posterior/one",
    "class_ensembles.images.weights": "images.posterior/weights",
    "ingredient_detector.siglip_mean": "finder/centre",
    "reranker.weights": "reranker/weights",
    "embedding.fusion.weights.thirds_hub": "blend/thirds_hub",
    "embedding.fusion.hub_weights.mean": "blend.hub_scale/mean",
    "embedding.fusion.terms.hub.bank.image_hubness": "blend.hub/images_hubs",
    "embedding.fusion.terms.thirds_hub.bank.text_vectors": "blend.thirds_hub/texts",
    "embedding.fusion.terms.mapped.matrix": "blend.mapped/map",
    "embedding.max_text_squared_norm": "blend_sizes/texts",
    "embedding.scale": "blend_sizes/scale",
}


@pytest.mark.parametrize(("state_key", "stored_key"), KEYS.items())
def test_stored_keys_are_unchanged(state_key, stored_key):
    assert to_stored_key(state_key) == stored_key
    assert from_stored_key(stored_key) == state_key


def test_a_new_term_needs_no_entry():
    state_key = "embedding.fusion.terms.new_term.matrix"
    assert from_stored_key(to_stored_key(state_key)) == state_key
