"""Assertions and keyboard input for Playwright pages."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

_MAX_TAB_PRESSES = 150


def expect_on_screen(locator, text):
    """Assert that the element has `text`, and is entirely inside the viewport."""
    expect(locator).to_contain_text(text, use_inner_text=True)
    expect(locator).to_be_in_viewport(ratio=0.99)


def expect_visible_text(locator, *texts):
    """Assert that the element renders each of `texts`. Hidden descendants do not count."""
    expect(locator).to_be_visible()
    for text in texts:
        expect(locator).to_contain_text(text, use_inner_text=True)


def is_painted(locator):
    """Return whether a screenshot of the element, without its edges, is not blank."""
    pixels = np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L"))
    return pixels[10:-10, 10:-20].std() > 5


def press_with_keyboard(locator, key="Enter"):
    """Press Tab until the element has the focus, then press `key`."""
    expect(locator).to_be_visible()
    element = locator.element_handle()
    for _ in range(_MAX_TAB_PRESSES):
        if element.evaluate("element => element === document.activeElement"):
            return locator.page.keyboard.press(key)
        locator.page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {locator}.")
