# Predicts one column of a table from the others: input.path=FILE input.target=COLUMN
input:
  input_name_py: table
model:
  model_name_py: {name: mlp, hidden: [128, 64], dropout: 0.35}
  forward_pass_py: tabular
  optimizer_py: {name: adamw/no_decay, lr: 4e-3, weight_decay: 0.03}
  parameter_update_py: {name: standard, schedule: cosine, warmup: 0.05}
epoch_iter: {num_epochs: 60, global_batch_size: 128}
output: {log_every_steps: 100}
