"""Translate between the keys of `RetrievalModel.state_dict()` and those of model.safetensors.

A stored key is "section/name". Stored models must stay readable, so when an attribute is renamed, edit this table.
"""

from dataclasses import dataclass, field

from diptych.data.records import MODALITIES


@dataclass(frozen=True)
class _Section:
    module_path: str
    stored_name: str
    stored_attributes: dict[str, str] = field(default_factory=dict)
    """The stored name of each attribute path that differs from it."""


_NETWORK_ATTRIBUTES = {"scalers": "standardise", "step_lstm": "step_reader", "photo_lstm": "photo_reader"}
_POOLING_ATTRIBUTES = {
    "siglip_mean": "siglip",
    "patches_mean": "patches",
    "texture_mean": "texture",
    "title_mean": "title",
    "principal_axes": "axes",
    "ingredient_vectors": "names",
}
_ENSEMBLE_ATTRIBUTES = {
    "probe.center": "centre",
    "probe.landmarks": "landmarks",
    "probe.bias": "one",
    "probe.linear_coefficients": "content",
    "probe.rbf_coefficients": "rbf",
    "probe.word_coefficients": "words",
}
_HUBNESS_ATTRIBUTES = {
    "bank.image_vectors": "images",
    "bank.image_hubness": "images_hubs",
    "bank.text_vectors": "texts",
    "bank.text_hubness": "texts_hubs",
}
# A key belongs to the first section whose `module_path` contains it.
_SECTIONS = [
    _Section("network", "network", _NETWORK_ATTRIBUTES),
    *(_Section(f"pooling.{name}", f"{name}.centres", _POOLING_ATTRIBUTES) for name in MODALITIES),
    *(_Section(f"class_ensembles.{name}", f"{name}.posterior", _ENSEMBLE_ATTRIBUTES) for name in MODALITIES),
    _Section("ingredient_detector", "finder", {"siglip_mean": "centre", "name_vectors": "names"}),
    _Section("reranker", "reranker"),
    _Section("embedding.fusion.weights", "blend"),
    _Section("embedding.fusion.terms.mapped", "blend.mapped", {"matrix": "map"}),
    _Section("embedding.fusion.terms.whitened", "blend.whitened", {"image_matrix": "images", "text_matrix": "texts"}),
    _Section("embedding.fusion.terms.typical", "blend.typical", {"image_mean": "images", "text_mean": "texts"}),
    _Section("embedding.fusion.terms.thirds_hub", "blend.thirds_hub", _HUBNESS_ATTRIBUTES),
    _Section("embedding.fusion.terms.hub", "blend.hub", _HUBNESS_ATTRIBUTES),
    _Section("embedding.fusion.hub_weights", "blend.hub_scale"),
    # A term without an entry above is stored under its attribute names.
    _Section("embedding.fusion.terms", "blend.terms"),
    _Section("embedding", "blend_sizes", {"max_image_squared_norm": "images", "max_text_squared_norm": "texts"}),
]


def to_stored_key(state_key: str) -> str:
    """Return the key in model.safetensors for a key of `state_dict()`."""
    section = next(section for section in _SECTIONS if state_key.startswith(f"{section.module_path}."))
    name = state_key.removeprefix(f"{section.module_path}.")
    return f"{section.stored_name}/{_rename_attributes(name, section.stored_attributes)}"


def from_stored_key(stored_key: str) -> str:
    """Invert `to_stored_key`."""
    section_name, name = stored_key.split("/")
    section = {section.stored_name: section for section in _SECTIONS}[section_name]
    attributes = {stored: attribute for attribute, stored in section.stored_attributes.items()}
    return f"{section.module_path}.{_rename_attributes(name, attributes)}"


def _rename_attributes(path: str, renames: dict[str, str]) -> str:
    delimited = f".{path}."
    for old, new in renames.items():
        delimited = delimited.replace(f".{old}.", f".{new}.")
    return delimited[1:-1]
