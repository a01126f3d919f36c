"""Records, readers, images, splits and validation."""
