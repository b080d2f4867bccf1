# A GPT on Tiny Shakespeare, better than the baseline in seconds. For a local copy: input.path=FILE
input:
  input_name_py: {name: text/shakespeare, context: 64, stride: 1}
model:
  model_name_py: {name: gpt, layers: 1, heads: 2, width: 64, ngrams: [2, 3, 4], ngram_rows: 4096}
  forward_pass_py: language_model
  optimizer_py: {name: hybrid_muon_adamw/no_decay, lr: 1e-2}
  parameter_update_py: {name: standard, schedule: {name: wsd, decay: 0.6}, warmup: 10}
epoch_iter: {num_steps: 300, global_batch_size: 32}
runtime: {precision: mixed}
output:
  gen_output_py: text_sample
