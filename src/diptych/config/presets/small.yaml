# The quickest preset, for trials and tests: one 45 MB download.
encoders:
  resnet: timm/resnet18.a1_in1k
  image_size: 128
  siglip: null
report:
  width: 128
procedure:
  width: 128
  nodes: words
train:
  epochs: 20
  batch_size: 32
  learning_rate: 0.002
