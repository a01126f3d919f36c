"""The procedure model: ordered step texts and step photos."""
