# ResNet-50 with the large-batch recipe of Goyal et al. 2017, on synthetic data of ImageNet's size.
# Name your own ImageNet data set as the input to train it for real.
input:
  input_name_py:
    name: synthetic
    shape: [3, 224, 224]
    num_classes: 1000
    train_size: 1281167
    test_size: 50000
model:
  model_name_py: {name: resnet/50, zero_residuals: true}
  forward_pass_py: classification
  parameter_update_py:
    name: nesterov_step
    lr: 0.1
    reference_batch_size: 256
    momentum: 0.9
    weight_decay: 1e-4
    warmup_epochs: 5
    decay_epochs: [30, 60, 80]
# BatchNorm's statistics are over 32 samples, as in the paper, on any number of ranks.
epoch_iter: {num_epochs: 90, global_batch_size: 8192, batch_per_device: 32}
output:
  meters: [accuracy, accuracy/top5]
