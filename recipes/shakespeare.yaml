# A GPT on Tiny Shakespeare, better than the baseline in less time. For a local copy: input.path=FILE
extends: shakespeare_baseline
model:
  model_name_py: {layers: 2}
  optimizer_py: {lr: 4e-3, betas: [0.9, 0.95]}
  parameter_update_py: {schedule: {final: 0.0}}
epoch_iter: {num_steps: 1200, global_batch_size: 24, num_train_iteration_per_test: 400}
runtime: {precision: mixed}
