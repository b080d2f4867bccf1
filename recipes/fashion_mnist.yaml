# A small convolutional network on Fashion-MNIST. For a local copy: input.folder=FOLDER
input:
  input_name_py: idx_images/fashion_mnist
model:
  model_name_py: {name: convnet, channels: [32, 64], dropout: 0.1}
  forward_pass_py: classification
  optimizer_py: {name: adamw/no_decay, lr: 3e-3, weight_decay: 0.05}
  parameter_update_py: {name: standard, schedule: cosine, warmup: 0.05}
epoch_iter: {num_epochs: 5, global_batch_size: 128}
