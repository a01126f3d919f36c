import pytest
from support.tiny_models import override_config

from diptych.data.dataset import Dataset
from diptych.data.records import Record
from diptych.errors import InputError
from diptych.text.lexicon import Lexicon
from diptych.training.steps.vocabulary import build_vocabulary


def test_procedures_require_ingredients_or_a_lexicon_file(tiny_config, tmp_path):
    dataset = Dataset([Record("a", steps=("Add salt.",), split="train")], "procedure")
    with pytest.raises(InputError, match=r"vocabulary\.lexicon"):
        build_vocabulary(dataset, tiny_config, tmp_path)
    lexicon_path = tmp_path / "names.txt"
    lexicon_path.write_bytes("\ufeffsalt\r\n\r\n 酱油 \r\n".encode())
    build_vocabulary(dataset, override_config(tiny_config, vocabulary={"lexicon": str(lexicon_path)}), tmp_path)
    assert Lexicon.load(tmp_path).names == ["salt", "酱油"]


def test_free_text_in_an_ingredient_cell_is_excluded_from_the_lexicon(tiny_config, tmp_path):
    long_name = "extra virgin olive oil from the first pressing"
    cells = ["saffron", long_name, long_name, "MRN 4471902", "as Mrs Okonkwo was told on her last visit"]
    records = [
        Record(str(index), steps=("Mix.",), ingredients=(cell,), split="train") for index, cell in enumerate(cells)
    ]
    build_vocabulary(Dataset(records, "procedure"), tiny_config, tmp_path)
    assert Lexicon.load(tmp_path).names == [long_name, "saffron"]


def test_two_spellings_of_a_group_count_as_one_patient(tiny_config, tmp_path):
    free_text = "as Mrs Okonkwo was told on her last visit"
    records = [
        Record(group, steps=("Mix.",), ingredients=("salt", free_text), group=group, split="train")
        for group in ("P003", "p3")
    ]
    build_vocabulary(Dataset(records, "procedure"), tiny_config, tmp_path)
    assert Lexicon.load(tmp_path).names == ["salt"]
