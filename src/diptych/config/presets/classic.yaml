# Each model as its patent specifies it.
encoders:
  siglip: null
report:
  alpha: null
  label_loss: norm
  contrastive_weight: 0
procedure:
  nodes: bert
  layers: 2
  loss: triplet
train:
  epochs: 30
  patience: 12
  blend: false
