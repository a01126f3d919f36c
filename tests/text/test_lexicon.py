import pytest

from diptych.text.lexicon import Lexicon

NAMES = ["egg", "oil", "olive oil", "油", "酱油", "berry", "tomato", "bay leaf", "cookies", "jalapeño", "peach", "pie"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Beat the Eggs.", {"egg"}),
        ("Slice an eggplant and boil it.", set()),
        ("倒入酱油", {"酱油"}),
        ("热油后加酱油和2个egg", {"油", "酱油", "egg"}),
        ("Olive-oil", {"olive oil"}),
        ("an olive, oil", {"oil"}),
        ("berries, tomatoes, bay leaves, a cookie", {"berry", "tomato", "bay leaf", "cookies"}),
        ("JALAPENOS, peaches, pies", {"jalapeño", "peach", "pie"}),
        ("", set()),
    ],
)
def test_find_mentions_matches_whole_names(text, expected):
    lexicon = Lexicon.from_mentions(NAMES, max_size=99)
    assert {lexicon.names[index] for index in lexicon.find_mentions(text)} == expected


def test_from_mentions_merges_spellings_and_keeps_most_frequent_names():
    mentions = ["Eggs", "egg", " egg", "salt", "salt", "saffron", ""]
    assert Lexicon.from_mentions(mentions, max_size=2).names == ["egg", "salt"]


def test_names_match_whole_words_with_marks_and_in_traditional_characters():
    lexicon = Lexicon(["鸡蛋", "दाल", "ไข่"])
    assert lexicon.find_mentions("打雞蛋 दालचीनी ใส่ไข่ไก่") == [0, 2]
    assert lexicon.find_mentions("मूंग दाल") == [1]


def test_a_stored_lexicon_keeps_its_tokenizer(tmp_path):
    (tmp_path / "lexicon.json").write_text('{"format": 1, "names": ["鸡蛋", "雞蛋"]}', encoding="utf-8")
    Lexicon.load(tmp_path).save(tmp_path)
    assert Lexicon.load(tmp_path).find_mentions("鸡蛋和雞蛋") == [0, 1]
