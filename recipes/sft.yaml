# Teaches a small chat model your answers, through LoRA: modmap run sft input.path=chats.jsonl
input:
  input_name_py: sft_dataset
model:
  model_name_py:
    name: hf
    model_name: HuggingFaceTB/SmolLM2-360M-Instruct
    lora: {r: 16, lora_alpha: 32, target_modules: all-linear}
  forward_pass_py: sft
  optimizer_py: {name: adamw, lr: 2e-4, weight_decay: 0.0}
  parameter_update_py: {name: standard, schedule: cosine, warmup: 0.03, clip_norm: 1.0}
# Each step's samples are sorted by length, so small micro-batches hold little padding.
epoch_iter: {num_epochs: 3, global_batch_size: 16, batch_per_device: 4}
