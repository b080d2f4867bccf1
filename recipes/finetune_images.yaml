# Fine-tunes a pretrained ResNet-50 on a folder of photos: input.folder=FOLDER
# To train only the new head: algorithms=[new_head/frozen] optimizer.lr=3e-3
input:
  input_name_py: image_folder
model:
  model_name_py: {name: hf, model_name: microsoft/resnet-50}
  forward_pass_py: classification
  optimizer_py: {name: adamw/no_decay, lr: 5e-4, weight_decay: 0.05}
  parameter_update_py: {name: standard, schedule: cosine, warmup: 0.1, clip_norm: 1.0}
# A few batches of photos would give BatchNorm worse statistics than the ones it comes with.
algorithms: [{name: new_head, keep_statistics: true}]
epoch_iter: {num_epochs: 5, global_batch_size: 16}
