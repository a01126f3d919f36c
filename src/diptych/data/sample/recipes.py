"""Generates synthetic recipes: each ingredient is a colored polygon, and each action has its own vessel."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

# Each ingredient's color, and the number of corners of its polygon.
_INGREDIENTS = {
    "tomato": ("#e02020", 24),
    "carrot": ("#ff8410", 3),
    "corn": ("#ffe019", 4),
    "spinach": ("#137a28", 3),
    "pea": ("#8ee03c", 24),
    "eggplant": ("#6a1b9a", 4),
    "blueberry": ("#2145e0", 24),
    "egg": ("#ffffff", 24),
    "shrimp": ("#ff8fbf", 3),
    "olive": ("#101010", 4),
}
_ACTIONS = {
    "Chop the {} on the board.": "#b98b58",
    "Fry the {} in the pan.": "#55565c",
    "Boil the {} in the pot.": "#8fcbe0",
    "Mix the {} in the bowl.": "#cfc6b8",
}
_DISHES = {"salad": "#a9c9a0", "soup": "#9aa6cf", "stew": "#c99a94", "pie": "#d9cf96"}


def generate_recipe(index: int, rng: np.random.Generator, image_size: int) -> tuple[dict[str, Any], list[Image.Image]]:
    """Return the manifest fields of the recipe `index`, and one image per step."""
    dish = list(_DISHES)[index % len(_DISHES)]
    ingredients = rng.permutation(list(_INGREDIENTS))[: rng.integers(3, 6)].tolist()
    actions = rng.choice(list(_ACTIONS), len(ingredients)).tolist()
    fields = {
        "title": f"Synthetic {ingredients[0]} {dish}",
        "steps": [action.format(ingredient) for action, ingredient in zip(actions, ingredients, strict=True)],
        "ingredients": ingredients,
        "image_ingredients": [[ingredient] for ingredient in ingredients],
        "labels": [dish],
    }
    return fields, [_draw_step(rng, image_size, dish, *step) for step in zip(actions, ingredients, strict=True)]


def _draw_step(rng: np.random.Generator, image_size: int, dish: str, action: str, ingredient: str) -> Image.Image:
    image = Image.new("RGB", (image_size, image_size), _DISHES[dish])
    canvas = ImageDraw.Draw(image)
    vessel = image_size * (np.array([0.1, 0.1, 0.9, 0.9]) + rng.uniform(-0.07, 0.07, 4))
    (canvas.rectangle if "board" in action else canvas.ellipse)(vessel.tolist(), _ACTIONS[action])
    color, corner_count = _INGREDIENTS[ingredient]
    for _ in range(rng.integers(4, 8)):
        x, y = rng.uniform(0.25, 0.75, 2) * image_size
        canvas.regular_polygon(
            (x, y, rng.uniform(0.08, 0.13) * image_size), corner_count, int(rng.integers(360)), color, "#333"
        )
    return image
