# The model of nanoGPT's GPU recipe, with Muon and rotary positions. For a local copy: input.path=FILE
input:
  input_name_py: {name: text/shakespeare, context: 256, stride: 1}
model:
  model_name_py: {name: gpt, layers: 6, heads: 6, width: 384, dropout: 0.1, rotary: true}
  forward_pass_py: language_model
  optimizer_py:
    name: hybrid_muon_adamw/no_decay
    lr: 0.02
    scaling: original
    adamw_lr: 3e-3
    weight_decay: 0.2
  parameter_update_py: {name: standard, schedule: {name: wsd, decay: 0.6}, warmup: 20, clip_norm: 1.0}
epoch_iter: {num_steps: 450, global_batch_size: 64, num_train_iteration_per_test: 450}
runtime: {precision: mixed}
output:
  gen_output_py: text_sample
