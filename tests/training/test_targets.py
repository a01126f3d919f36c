from diptych.data.records import ImageRef, Record
from diptych.text.lexicon import Lexicon
from diptych.training.targets import build_ingredient_targets


def test_photo_targets_fall_back_to_the_step_and_then_the_record():
    photos = (ImageRef("a"),) * 3
    steps = ("Beat eggs.", "Add salt.", "Add oil.")
    records = [
        Record("mixed", photos, steps=steps, image_ingredients=(("oil",), (), None)),
        Record("unaligned", photos[:1], steps=steps, ingredients=("Eggs",)),
        Record("unlisted", photos[:1], steps=steps[1:]),
    ]
    targets = build_ingredient_targets(records, Lexicon(["egg", "oil", "salt"]))
    assert targets.int().tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 1]]
