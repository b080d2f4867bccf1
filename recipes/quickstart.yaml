# A small GPT on the text of Python's own documentation. Downloads nothing.
input:
  input_name_py: {name: text, python_docs: distinct, context: 32, stride: 1, test_fraction: 0.05}
model:
  model_name_py: {name: gpt, layers: 2, heads: 4, width: 96}
  forward_pass_py: language_model
  optimizer_py: {name: hybrid_muon_adamw/no_decay, lr: 1e-2}
  parameter_update_py: {name: standard, schedule: {name: wsd, decay: 0.6}, warmup: 30, clip_norm: 1.0}
epoch_iter: {num_steps: 600, global_batch_size: 32, num_train_iteration_per_test: 200}
output:
  gen_output_py: {name: text_sample, prompt: "The "}
