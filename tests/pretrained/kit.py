"""Tiny, randomly initialised transformers models in folders, and experiments that use them."""

import csv
from pathlib import Path

import torch

WORDS = ["good", "fine", "great", "bad", "poor", "awful", "so", "the", "film", "was", "a", "plot"]
MOODS = {"happy": WORDS[:3], "sad": WORDS[3:6], "neutral": WORDS[6:9]}
VOCABULARY = 40


def save_tokenizer(folder, pads):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    ids = {word: place for place, word in enumerate(["[PAD]", "[UNK]", "[END]", "[CLS]", *WORDS])}
    words = Tokenizer(models.WordLevel(ids, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"unk_token": "[UNK]", "eos_token": "[END]"}
    if pads:
        words.post_processor = processors.TemplateProcessing(
            "[CLS] $A [END]", special_tokens=[("[CLS]", 3), ("[END]", 2)]
        )
        special["pad_token"] = "[PAD]"
    PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)


def _saved(folder, seed, build):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        build().save_pretrained(folder)
    return str(Path(folder).absolute())


def gpt2(folder="gpt2", seed=0, dtype=torch.float32):
    """With dropout, tied embeddings and no pad token, like the real one."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": VOCABULARY, "n_positions": 16, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = GPT2Config(**sizes, bos_token_id=2, eos_token_id=2, initializer_range=0.3)
    save_tokenizer(folder, pads=False)
    return _saved(folder, seed, lambda: GPT2LMHeadModel(config).to(dtype))


def bert(folder="bert", classes=None):
    """Without `classes`, as pretraining leaves it: with neither a pooler nor a classifier."""
    from transformers import BertConfig, BertForMaskedLM, BertForSequenceClassification

    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=16,
        initializer_range=0.3,
        **({"id2label": dict(enumerate(classes))} if classes else {}),
    )
    save_tokenizer(folder, pads=True)
    kind = BertForSequenceClassification if classes else BertForMaskedLM
    return _saved(folder, 0, lambda: kind(config))


def resnet(folder="resnet"):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1], num_labels=5)
    return _saved(folder, 0, lambda: ResNetForImageClassification(config))


def vit(folder="vit"):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    return _saved(folder, 0, lambda: ViTModel(config))


def reviews(count=30):
    """(text, mood), of uneven lengths."""
    moods = [list(MOODS)[row % 3] for row in range(count)]
    return [
        (" ".join([*(WORDS[9:] * 2)[: row % 7], MOODS[mood][row // 3 % 3]]), mood)
        for row, mood in enumerate(moods)
    ]


def write_reviews(path="reviews.csv", rows=None, header=("text", "mood"), **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *(reviews() if rows is None else rows)])
    return str(Path(path).absolute())


def experiment(data, model_name, forward, steps=6, **model):
    return {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": {"name": "hf", "model_name": model_name, **model},
            "forward_pass_py": forward,
            "optimizer_py": {"name": "sgd", "lr": 0.1, "momentum": 0.9},
        },
        "epoch_iter": {"num_steps": steps, "global_batch_size": 6},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": "run", "log_every_steps": 1},
    }


def language(model_name, **model):
    text = Path("text.txt").absolute()
    text.write_text("the quick brown fox jumps over a lazy dog\n" * 6)
    data = {"name": "text", "path": str(text), "context": 8}
    return experiment(data, model_name, "language_model", **model)


def images(model_name, forward="classification", task="classification", **model):
    sizes = {"train_size": 12, "test_size": 6, "num_classes": 3}
    data = {"name": "synthetic", "task": task, "shape": [3, 16, 16], **sizes}
    return experiment(data, model_name, forward, steps=3, **model)


def moods(model_name, path=None, **model):
    data = {"name": "labelled_text", "path": path or write_reviews(), "target": "mood"}
    return experiment(data, model_name, "classification", **model)


def conformance(folder):
    """An input and a model for the paired tests."""
    data = {
        "name": "labelled_text",
        "path": write_reviews(folder / "reviews.csv"),
        "target": "mood",
    }
    return data, {"name": "hf", "model_name": bert(folder / "bert"), "dropout": 0, "lora": True}
