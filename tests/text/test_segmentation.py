import pytest

from diptych.text.segmentation import split_sentences, split_words


def test_split_words_keeps_negations_and_numbers():
    assert split_words("未见结节") != split_words("见结节")
    assert "".join(split_words("未见结节")) == "未见结节"
    assert split_words("CDFI示结节１.５cm, isn’t Cystic") == ["cdfi", "示", "结节", "1.5", "cm", "isn't", "cystic"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Add 1.5 tbsp. of oil. Fry!\r\nServe", ["Add 1.5 tbsp. of oil.", "Fry!", "Serve"]),
        ("1. Chop.\n2. Fry.", ["Chop.", "Fry."]),
        ("切葱。下锅；出锅", ["切葱。", "下锅；", "出锅"]),
        ("42", ["42"]),
    ],
)
def test_split_sentences(text, expected):
    assert split_sentences(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("हिन्दी किताब", "हिन्दी किताब"),
        ("كَتَبَ தமிழ் 갑상선 결절", "كَتَبَ தமிழ் 갑상선 결절"),
        ("ปู ปี", "ปู ปี"),
        ("ปูปี", "ปู ปี"),
        ("thy\xadroid cafe\u0301", "thyroid café"),
        ("1½ cups, 1 1/2 cups, 2¹⁄₃", "1 1/2 cups 1 1/2 cups 2 1/3"),
        ("12/05/2021 120/80", "12 05 2021 120 80"),
        ("10² 10⁻³ 5cm² ①2", "10 ^ 2 10 ^ -3 5 cm 2 1 2"),
        ("≥5mm ≤5mm >=5 ≦5 ≠5 3×4", "≥ 5 mm ≤ 5 mm ≥ 5 ≤ 5 ≠ 5 3 × 4"),
        ("T-score −2.5, 3-5 mm, 3 -5, .5 cm", "t score -2.5 3 5 mm 3 5 .5 cm"),
        ("甲狀腺結節邊界清晰", "甲状腺 结节 边界 清晰"),
    ],
)
def test_split_words_follows_unicode_rules(text, expected):
    assert split_words(text) == expected.split()


def test_tokenizer_version_1_is_unchanged():
    assert split_words("1½ ≥5mm ปู 結節", version=1) == ["11", "2", "5", "mm", "ป", "結", "節"]
