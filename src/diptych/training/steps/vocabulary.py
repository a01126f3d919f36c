"""The vocabulary step: build the word vectors and the ingredient lexicon from the training split."""

from pathlib import Path

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.pseudonyms import normalize_group
from diptych.data.records import Record
from diptych.errors import InputError
from diptych.models.specs import get_model_spec
from diptych.text.identifiers import find_identifiers, find_shared_terms
from diptych.text.lexicon import Lexicon, read_lexicon_file
from diptych.text.segmentation import split_words
from diptych.text.vocabulary import UNKNOWN_ID, Vocabulary
from diptych.training.result import StepResult

_MAX_WORDS_IN_UNSHARED_NAME = 6


def build_vocabulary(dataset: Dataset, config: Config, output_directory: Path) -> StepResult:
    """Write the vocabulary and the lexicon. The lexicon is empty unless the model uses ingredients."""
    train_records = dataset.get_split("train")
    vocabulary_config = config.vocabulary
    uses_ingredients = get_model_spec(dataset.kind).uses_ingredients
    lexicon = _build_lexicon(train_records, config) if uses_ingredients else Lexicon([])
    groups = [[record.full_text for record in group] for group in _group_records(train_records)]
    vocabulary = Vocabulary.train(groups, vocabulary_config.min_count, vocabulary_config.dimensions, config.seed)
    vocabulary.save(output_directory)
    lexicon.save(output_directory)
    val_ids = [word_id for record in dataset.get_split("val") for word_id in vocabulary.encode_text(record.full_text)]
    return StepResult(
        params={"min_count": vocabulary_config.min_count, "dimensions": vocabulary_config.dimensions},
        metrics={
            "words": len(vocabulary.keys),
            "ingredients": len(lexicon.names),
            "val_unknown_word_share": val_ids.count(UNKNOWN_ID) / max(1, len(val_ids)),
        },
    )


def _build_lexicon(train_records: list[Record], config: Config) -> Lexicon:
    location = config.vocabulary.lexicon
    names = read_lexicon_file(location) if location else _collect_ingredient_names(train_records)
    lexicon = Lexicon.from_mentions(names, len(names) if location else config.vocabulary.max_ingredients)
    if not lexicon.names:
        raise InputError(
            "The procedure model needs ingredient (or part) names, and there are none. Give the training records "
            "`ingredients` or `image_ingredients`, or set vocabulary.lexicon to a text file with one name per line."
        )
    return lexicon


def _collect_ingredient_names(records: list[Record]) -> list[str]:
    """Return the ingredient names, except any that looks like one patient's free text: names are logged verbatim."""

    def list_names(record: Record) -> list[str]:
        return [name for names in (record.ingredients, *record.image_ingredients) for name in names or ()]

    groups = [[(record.full_text, list_names(record)) for record in group] for group in _group_records(records)]
    shared_names = find_shared_terms(groups)
    return [
        name
        for record in records
        for name in list_names(record)
        if name in shared_names
        or (len(split_words(name)) <= _MAX_WORDS_IN_UNSHARED_NAME and not find_identifiers(name))
    ]


def _group_records(records: list[Record]) -> list[list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(normalize_group(record.group) if record.group else record.id, []).append(record)
    return list(groups.values())
