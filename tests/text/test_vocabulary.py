import itertools
import os
import subprocess
import sys

import pytest

from diptych.errors import InputError
from diptych.text.segmentation import split_words
from diptych.text.vocabulary import UNKNOWN_ID, Vocabulary, hash_word


@pytest.fixture
def vocabulary_directory(tmp_path):
    Vocabulary.train([["left nodule"]] * 5, min_count=5, dimensions=4, seed=0).save(tmp_path)
    return tmp_path


def find_hash_collision(word):
    return next(number for number in map(str, itertools.count()) if hash_word(number) == hash_word(word))


def test_rare_and_single_group_words_are_unknown():
    groups = [["left nodule"]] * 5 + [["rare"]] * 4 + [["surname"] * 9]
    vocabulary = Vocabulary.train(groups, min_count=5, dimensions=300, seed=0)
    assert vocabulary.vectors.shape == (3, 300)
    assert sorted(vocabulary.encode_text("Nodule, left")) == [1, 2]
    assert vocabulary.encode_text("rare surname") == [UNKNOWN_ID] * 2
    assert vocabulary.encode_text("?") == [UNKNOWN_ID]


@pytest.mark.parametrize(
    "identifier", ["MRN 4471902", "17.04.1961", "1961-04-17", "1961年4月17日", "ＭＲＮ４４７１９０２"]
)
def test_words_of_one_identifier_are_unknown_without_groups(identifier):
    finding = "no nodule, 1.5 cm, 1200 ml. Call 5550100"
    texts = [f"Okonkwo {identifier}: {finding}"] * 6 + [finding] * 8
    vocabulary = Vocabulary.train([[text] for text in texts], min_count=5, dimensions=4, seed=0)
    assert set(vocabulary.encode_text(f"Okonkwo {identifier}")) == {UNKNOWN_ID}
    assert sorted(vocabulary.encode_text(finding)) == list(range(1, len(split_words(finding)) + 1))


def test_stored_hash_matches_many_guesses(vocabulary_directory):
    vocabulary = Vocabulary.load(vocabulary_directory)
    assert vocabulary.keys == sorted(map(hash_word, ["left", "nodule"]))
    guesses = " ".join(map(str, range(400_000)))
    assert vocabulary.encode_text(guesses).count(vocabulary.encode_text("nodule")[0]) > 1


def test_colliding_words_share_row():
    colliding_word = find_hash_collision("nodule")
    vocabulary = Vocabulary.train([[f"left nodule nodule {colliding_word}"]] * 5, min_count=5, dimensions=4, seed=0)
    assert vocabulary.vectors.shape == (3, 4)
    assert vocabulary.encode_text(colliding_word) == vocabulary.encode_text("nodule") != [UNKNOWN_ID]


def test_format_1_matches_exact_words(vocabulary_directory):
    (vocabulary_directory / "vocabulary.json").write_text('{"format": 1, "words": ["left", "nodule"]}')
    vocabulary = Vocabulary.load(vocabulary_directory)
    assert vocabulary.encode_text("nodule left rare") == [2, 1, UNKNOWN_ID]
    assert vocabulary.encode_text(find_hash_collision("nodule")) == [UNKNOWN_ID]


def test_a_stored_vocabulary_keeps_its_tokenizer(vocabulary_directory):
    Vocabulary.train([["1½"]] * 5, min_count=5, dimensions=4, seed=0).save(vocabulary_directory)
    assert sorted(Vocabulary.load(vocabulary_directory).encode_text("1½")) == [1, 2]
    (vocabulary_directory / "vocabulary.json").write_text('{"format": 1, "words": ["11", "2"]}')
    Vocabulary.load(vocabulary_directory).save(vocabulary_directory)
    assert Vocabulary.load(vocabulary_directory).encode_text("1½") == [1, 2]


def test_later_format_is_rejected(vocabulary_directory):
    (vocabulary_directory / "vocabulary.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"vocabulary\.json has format 99, and this release reads up to 3"):
        Vocabulary.load(vocabulary_directory)


def test_word_vectors_are_deterministic_across_processes():
    groups = [[f"左叶可见{index}个结节 and nodule number {index % 7}"] for index in range(60)]
    expression = f"Vocabulary.train({groups!r}, 2, 8, 3).vectors.tobytes().hex()"
    program = f"from diptych.text.vocabulary import Vocabulary; print({expression})"
    output = subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": "123"})
    assert output.decode().strip() == Vocabulary.train(groups, 2, 8, 3).vectors.tobytes().hex()
