"""Score fusion: combine the network's similarity with similarities of the frozen features."""
