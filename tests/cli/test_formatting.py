import pytest

from diptych.cli.formatting.search import describe_search

EXPLANATION = {
    "steps": [{"step": 1, "ingredients": ["egg"]}],
    "photos": [{"photo": 1, "ingredients": [], "step": 1, "shared": []}],
}


@pytest.mark.parametrize(("direction", "text_prefix", "image_prefix"), [("t2i", "your", "its"), ("i2t", "its", "your")])
def test_an_explanation_distinguishes_the_query_from_the_hit(direction, text_prefix, image_prefix):
    hit = {"id": "a", "score": -1.0, "labels": [], "metadata": {}, "explanation": EXPLANATION}
    result = {"name": "m", "version": 1, "direction": direction, "reranked": False, "out_of_distribution": None}
    output = describe_search({**result, "results": [hit]})
    assert [line.strip() for line in output.splitlines()[2:]] == [
        f"{text_prefix} step 1 names egg",
        f"{image_prefix} photo 1 shows no known ingredient, and goes with {text_prefix} step 1",
    ]
