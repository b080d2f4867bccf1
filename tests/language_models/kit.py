"""Tiny tokenizers and models in folders, and runs that use them.

Libraries are imported where they are used, since the ranks of many other tests import this file.
"""

import json
from pathlib import Path

import torch

from trainer import get_trainer, getModule

_TEXT = "the cat sat on a mat and then dog ran to see what it was user assistant yes no"
WORDS = _TEXT.split()
CHATML = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<stop>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
GPT = {"name": "gpt", "layers": 1, "heads": 2, "width": 16}


def save_tokenizer(folder="tokenizer", kind="bytes", template=None):
    """`bytes` splits words as GPT-2 does. `pieces` is like Llama 2's: it opens a text with <s> and
    a space, and splits nothing before it merges. Both pad with their end token."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    core, specials = Tokenizer(models.BPE()), ["<s>", "</s>", "<turn>", "<stop>"]
    if kind == "bytes":
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        alphabet = ["\n", *map(chr, range(33, 127))]
    fitting = trainers.BpeTrainer(
        vocab_size=340, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([sentence(i, 9) for i in range(40)] + ["a" * 16, "\n\n"] * 40, fitting)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_model(folder="model", family="llama", template=CHATML, **settings):
    import transformers

    tokenizer = save_tokenizer(folder, template=template)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 96}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(family, **sizes | tokens | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    return model.eval(), tokenizer


def sentence(seed, count):
    return " ".join(WORDS[(seed * 7 + step * step) % len(WORDS)] for step in range(count))


def chat(*contents):
    """The user's and the assistant's, by turns."""
    roles = ("user", "assistant") * len(contents)
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]}


def uneven_chats(count, first=0):
    return [
        chat(f"{i} {sentence(i, 1 + i % 7)}", sentence(i + 1, 1 + i % 4))
        for i in range(first, first + count)
    ]


def write_lines(records, path="chats.jsonl"):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def conformance(data):
    """The (input, model, forward pass) of experiments whose files are written in `data`."""
    folder, chats = str(data / "chat_model"), write_lines(uneven_chats(27), data / "chats.jsonl")
    save_model(folder)
    (data / "corpus.txt").write_text(sentence(0, 250))
    getModule("token_shards").make_shards([data / "corpus.txt"], folder, data / "tokens", "", 99)
    return [
        (
            {"name": "sft_dataset", "path": chats, "test_fraction": 0.2},
            {"name": "hf", "model_name": folder, "lora": True},
            "sft",
        ),
        ({"name": "token_shards", "path": str(data / "tokens"), "context": 8}, GPT, "sft"),
    ]


def trainer_for(data, *overrides, model=GPT, forward="sft"):
    opts = {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": model,
            "forward_pass_py": forward,
            "optimizer_py": {"name": "adamw", "lr": 0.01},
        },
        "epoch_iter": {"num_steps": 2, "global_batch_size": 4},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": "run", "log_every_steps": 1},
    }
    return get_trainer(opts, overrides)


def chats_input(**options):
    return {"name": "sft_dataset", "path": "chats.jsonl", "tokenizer": "./tokenizer", **options}


def samples(split="train", *overrides, **options):
    return trainer_for(chats_input(**options), *overrides).get_input_dataset(split)


def trained_text(tokenizer, sample):
    """The targets as text, with a bar after each run of them."""
    targets = [*sample[1].tolist(), -100]
    text, run = "", []
    for target in targets:
        if target != -100:
            run.append(target)
        elif run:
            text, run = f"{text}{tokenizer.decode(run)}|", []
    return text
