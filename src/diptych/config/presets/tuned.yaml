# The default preset with its backbones fine-tuned, for GPU nodes.
tuning:
  layers: 4
classifier:
  tuned_stages: 2
  augmented_views: 3
  epochs: 8
