# nanoGPT's CPU recipe on Tiny Shakespeare. For a local copy: input.path=FILE
seed: 1337 # nanoGPT's own.
input:
  input_name_py: {name: text/shakespeare, context: 64, stride: 1}
model:
  model_name_py: {name: gpt, layers: 4, heads: 4, width: 128, bias: false}
  forward_pass_py: language_model
  optimizer_py: {name: adamw/no_decay, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  parameter_update_py:
    name: standard
    schedule: {name: cosine, final: 0.1}
    warmup: 100
    clip_norm: 1.0
epoch_iter: {num_steps: 2000, global_batch_size: 12, num_train_iteration_per_test: 1000}
output:
  gen_output_py: text_sample
