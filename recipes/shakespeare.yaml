# A GPT on Tiny Shakespeare, better than the baseline in less time. For a local copy: input.path=FILE
extends: shakespeare_baseline
model:
  model_name_py: {layers: 2}
  optimizer_py: {name: hybrid_muon_adamw/no_decay, lr: 1e-2}
  parameter_update_py: {schedule: {name: wsd, decay: 0.6}, warmup: 30}
epoch_iter: {num_steps: 800, global_batch_size: 24, num_train_iteration_per_test: 400}
runtime: {precision: mixed}
