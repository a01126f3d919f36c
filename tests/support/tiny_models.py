"""Tiny, randomly initialized encoders in the hub's file layout, and the training steps without KFP or MLflow."""

import json
import string
from types import SimpleNamespace

import torch
from safetensors.torch import save_file


def write_tiny_encoders(directory, architecture="test_resnet", image_size=32, patch_size=8, **siglip_sizes):
    """Write a ResNet, a SigLIP and a BERT checkpoint, and return the `encoders` section of a config.

    Args:
        directory: The parent of the three checkpoint directories.
        architecture: The ResNet's timm name.
        image_size: SigLIP's input size.
        patch_size: SigLIP's patch size.
        **siglip_sizes: Overrides of both SigLIP towers' transformers config, such as `hidden_size`.
    """
    import timm
    import transformers

    directories = {role: directory / role for role in ("resnet", "siglip", "bert")}
    for checkpoint_directory in directories.values():
        checkpoint_directory.mkdir(parents=True)
    torch.manual_seed(0)
    resnet = timm.create_model(architecture, zero_init_last=False)
    save_file(resnet.state_dict(), directories["resnet"] / "model.safetensors")
    normalization = {"mean": [0.5] * 3, "std": [0.25] * 3}
    _write_json(directories["resnet"] / "config.json", {"architecture": architecture, "pretrained_cfg": normalization})

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    vocab_size = _write_tokenizer(directories["siglip"], "$A [SEP]")
    siglip_config = transformers.SiglipConfig(
        text_config={**sizes, **siglip_sizes, "vocab_size": vocab_size, "bos_token_id": 2, "eos_token_id": 3},
        vision_config={**sizes, **siglip_sizes, "image_size": image_size, "patch_size": patch_size},
    )
    transformers.SiglipModel(siglip_config).save_pretrained(directories["siglip"])
    input_size = {"height": image_size, "width": image_size}
    _write_json(
        directories["siglip"] / "preprocessor_config.json",
        {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2, "size": input_size},
    )

    _write_tokenizer(directories["bert"], "[CLS] $A [SEP]")
    bert_config = transformers.BertConfig(**sizes, vocab_size=vocab_size, max_position_embeddings=48)
    transformers.BertModel(bert_config).save_pretrained(directories["bert"])
    return {**{role: str(path) for role, path in directories.items()}, "image_size": 64}


def build_tiny_config(encoders):
    """Return the values of a config that trains in seconds, given the result of `write_tiny_encoders`."""
    return {
        "encoders": encoders,
        "vocabulary": {"dimensions": 16, "min_count": 2},
        "classifier": {"epochs": 2, "learning_rate": 0.01},
        "report": {"width": 32},
        "procedure": {"width": 32, "rerank_depth": 5},
        "train": {"epochs": 6, "batch_size": 16, "learning_rate": 0.01, "dropout": 0.1},
    }


def train_tiny_model(dataset, config, directory):
    """Run the steps from vocabulary to train.

    Returns:
        A namespace with `dataset`, `config`, the output directories `vocabulary`, `features`, `classifier` and `model`,
        and `outcomes`, which has each `StepResult` under its directory's name.
    """
    from diptych.training.steps.classifier import train_classifier
    from diptych.training.steps.features import extract_features
    from diptych.training.steps.train import train_model
    from diptych.training.steps.vocabulary import build_vocabulary

    output_directories = {name: directory / name for name in ("vocabulary", "features", "classifier", "model")}
    for output_directory in output_directories.values():
        output_directory.mkdir(parents=True, exist_ok=True)
    vocabulary, features, classifier, model = output_directories.values()
    checkpoints = str(directory / "checkpoints")
    step_results = {
        "vocabulary": build_vocabulary(dataset, config, vocabulary),
        "features": extract_features(dataset, vocabulary, config, features),
        "classifier": train_classifier(dataset, vocabulary, features, config, classifier, checkpoints),
        "model": train_model(dataset, vocabulary, features, classifier, config, model, checkpoints),
    }
    return SimpleNamespace(dataset=dataset, config=config, outcomes=step_results, **output_directories)


def override_config(config, **sections):
    """Return a copy of `config` with some keys replaced, as in `override_config(config, train={"epochs": 1})`."""
    values = config.model_dump()
    for name, overrides in sections.items():
        values[name].update(overrides)
    return type(config)(**values)


def _write_tokenizer(directory, template):
    """Write a character-level WordPiece tokenizer, and return its vocabulary size."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    characters = string.ascii_letters + string.digits + string.punctuation
    tokens = [*special_tokens, *characters, *(f"##{character}" for character in characters)]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(special_tokens)
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    tokenizer.save(str(directory / "tokenizer.json"))
    return len(tokens)


def _write_json(path, value):
    path.write_text(json.dumps(value))
