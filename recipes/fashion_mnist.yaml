# A small convolutional network on Fashion-MNIST. For a local copy: input.folder=FOLDER
input:
  input_name_py: {name: idx_images/fashion_mnist, flip: true}
model:
  model_name_py: {name: convnet, stem: 24, channels: [48, 64, 56], pooled: 1, dropout: 0.1}
  forward_pass_py: classification
  optimizer_py: {name: hybrid_muon_adamw/no_decay, lr: 2e-2, weight_decay: 0.05}
  parameter_update_py: {name: standard, schedule: {name: wsd, decay: 0.7}, warmup: 0.03}
algorithms: [label_smoothing]
epoch_iter: {num_epochs: 8, global_batch_size: 256}
