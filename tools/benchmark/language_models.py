"""The recipe `sft` beside transformers' Trainer, and the memory of `token_shards`."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
import warnings

from trainer import get_trainer

MODEL = "distilbert/distilgpt2"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
SENTENCE = "the quick brown fox jumps over a lazy dog and then runs to see what it was"


class Clock:
    """From the start of training to the end of its last step, so no loading or saving."""

    def on_start(self, trainer=None):
        self.began = time.perf_counter()

    def on_step(self, trainer=None):
        self.seconds = time.perf_counter() - self.began


def write_chats(file, count):
    """Questions and answers of like, log-normal lengths: a median of 20 words each."""
    chance, words = random.Random(0), SENTENCE.split()

    def message(role):
        length = min(100, max(2, round(chance.lognormvariate(3.0, 0.7))))
        return {"role": role, "content": " ".join(chance.choices(words, k=length))}

    chats = ({"messages": [message("user"), message("assistant")]} for _ in range(count))
    file.write_text("".join(json.dumps(each) + "\n" for each in chats))


def recipe(scratch, model):
    opts = {
        "extends": "sft",
        "input": {
            "input_name_py": {"path": str(scratch / "chats.jsonl"), "chat_template": TEMPLATE}
        },
        "model": {"model_name_py": {"model_name": model}},
        "epoch_iter": {"num_epochs": 1},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": str(scratch / "sft")},
    }
    return get_trainer(opts)


def modmap_seconds(scratch, model):
    clock = Clock()
    recipe(scratch, model).run(watchers=[clock])
    shutil.rmtree(scratch / "sft")
    return clock.seconds


def trainer_seconds(scratch, model, opts, rows):
    """Its defaults, which take 8 samples at once, with the recipe's global batch and adapter."""
    import peft
    import transformers

    clock = Clock()

    class Timing(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            clock.on_start()

        def on_step_end(self, *_, **__):
            clock.on_step()

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.eos_token
    lora = peft.LoraConfig(task_type="CAUSAL_LM", **opts["model"]["model_name_py"]["lora"])
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    with warnings.catch_warnings(action="ignore"):
        trainer = transformers.Trainer(
            peft.get_peft_model(base, lora),
            transformers.TrainingArguments(
                str(scratch / "trainer"),
                num_train_epochs=1,
                gradient_accumulation_steps=opts["epoch_iter"]["global_batch_size"] // 8,
                use_cpu=True,
                save_strategy="no",
                disable_tqdm=True,
            ),
            transformers.DataCollatorForSeq2Seq(tokenizer),
            rows,
            callbacks=[Timing()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return clock.seconds


def sft(scratch, model=MODEL, chats=48, rounds=2):
    write_chats(scratch / "chats.jsonl", chats)
    ours = recipe(scratch, model)
    dataset = ours.get_input_dataset("train")
    # The same tokens, with the labels unshifted as transformers takes them.
    rows = [
        {"input_ids": [*ids.tolist(), int(targets[-1])], "labels": [-100, *targets.tolist()]}
        for ids, targets in dataset
    ]
    times = [
        (modmap_seconds(scratch, model), trainer_seconds(scratch, model, ours.opts, rows))
        for _ in range(rounds)
    ]
    own, peer = (
        dataset.answer_tokens / statistics.median(each) for each in zip(*times, strict=True)
    )
    lengths = dataset.sample_lengths + 1
    return (
        f"{own / peer:.2f} times ({own:.0f} answer tokens a second, against {peer:.0f}; chats of "
        f"{lengths.min()} to {lengths.max()} tokens, {dataset.answer_tokens / lengths.sum():.0%} "
        "of them answers)"
    )


PEAK = """
import re, sys
from trainer import get_trainer
get_trainer(sys.argv[1]).run()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(folder, count, tokens):
    folder.mkdir()
    shards = {f"{number}.bin": tokens for number in range(count)}
    for name in shards:
        with (folder / name).open("wb") as file:
            file.truncate(2 * tokens)  # Sparse, so it takes no room.
    manifest = {"tokenizer": MODEL, "vocab_size": 256, "end_token_id": 0, "dtype": "uint16"}
    (folder / "tokens.json").write_text(json.dumps({**manifest, "shards": shards}))
    data = {"name": "token_shards", "path": ".", "context": 256, "test_fraction": 0}
    opts = {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": {"name": "gpt", "layers": 1, "heads": 1, "width": 16},
            "forward_pass_py": "language_model",
            "optimizer_py": "adamw",
        },
        "epoch_iter": {"num_steps": 100, "global_batch_size": 16},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": str(folder / "run")},
    }
    (folder / "opts.json").write_text(json.dumps(opts))
    try:
        return (
            int(subprocess.check_output([sys.executable, "-c", PEAK, folder / "opts.json"])) / 1024
        )
    finally:
        shutil.rmtree(folder)


def shard_memory(scratch):
    corpora = {"2 MB": (1, 10**6), "2 GB": (10, 10**8), "200 GB": (1000, 10**8)}
    return ", ".join(
        f"{peak_megabytes(scratch / 'tokens', *size):.0f} MiB for {name}"
        for name, size in corpora.items()
    )


MEASUREMENTS = {
    "sft": ("Speed of sft on distilgpt2 with LoRA, against transformers' Trainer", sft),
    "shards": ("Peak memory of a small GPT on token_shards, by the corpus's size", shard_memory),
}
