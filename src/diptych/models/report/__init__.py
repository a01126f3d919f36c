"""The report model: images and a text, with optional class labels."""
