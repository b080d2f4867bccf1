"""Training on chats, and using the run afterwards."""

import os
from pathlib import Path

import peft
import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from tests.language_models.kit import (
    CHATML,
    GPT,
    chat,
    chats_input,
    save_model,
    save_tokenizer,
    sentence,
    trainer_for,
    uneven_chats,
    write_lines,
)
from trainer import DataError, evaluate_run, export_run, get_trainer, predict_run, read_metrics

HF = {"name": "hf", "model_name": "./model"}
CHATS = {"name": "sft_dataset", "path": "chats.jsonl"}


def losses(folder="run"):
    return [row["train_loss"] for row in read_metrics(folder) if "train_loss" in row]


def labelled(tokenizer, pairs):
    """A batch as transformers takes it, from (prompt, answer with its end token)."""
    ids, labels = [], []
    for texts in pairs:
        prompt, answer = (tokenizer(text)["input_ids"] for text in texts)
        ids.append(torch.tensor(prompt + answer))
        labels.append(torch.tensor([-100] * len(prompt) + answer))
    return {
        "input_ids": pad_sequence(ids, True, tokenizer.eos_token_id),
        "attention_mask": pad_sequence([torch.ones_like(each) for each in ids], True),
        "labels": pad_sequence(labels, True, -100),
    }


def in_chatml(records):
    for record in records:
        question, answer = (message["content"] for message in record["messages"])
        yield f"<turn>user\n{question}<stop>\n<turn>assistant\n", f"{answer}<stop>"


class FirstAdapter:
    def on_start(self, trainer):
        trained = trainer.model.named_parameters()
        self.weights = {name: p.detach().clone() for name, p in trained if p.requires_grad}


def test_the_recipe_follows_a_plain_transformers_and_peft_loop():
    name = "distilbert/distilgpt2"
    pairs = [(f"{sentence(i, 1 + i % 4)}:", f" {sentence(i + 1, 1 + i % 3)}") for i in range(60)]
    write_lines({"prompt": prompt, "completion": completion} for prompt, completion in pairs)
    overrides = [
        *("input.path=chats.jsonl", f"model.model_name={name}", "model.dropout=0"),
        "model.config.n_layer=1",
        *("epoch_iter.num_steps=20", "epoch_iter.shuffle=false", "distributed.num_gpus=0"),
        *("epoch_iter.global_batch_size=3", "epoch_iter.batch_per_device=2"),
        *("update.schedule=constant", "update.warmup=0"),
        *("output=summary", "output.folder=run", "output.log_every_steps=1"),
    ]
    first = FirstAdapter()
    get_trainer("sft", overrides).run(watchers=[first])

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True)
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(name, n_layer=1), lora
    ).eval()
    assert not model.load_state_dict(first.weights, strict=False).unexpected_keys
    optimizer, expected = torch.optim.AdamW(model.parameters(), lr=2e-4, weight_decay=0), []
    for start in range(0, 60, 3):
        ended = [(p, c + tokenizer.eos_token) for p, c in pairs[start : start + 3]]
        loss = model(**labelled(tokenizer, ended)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        expected.append(loss.item())
    assert losses() == pytest.approx(expected, abs=1e-4, rel=0)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gemma2", {"final_logit_softcapping": 0.05}), ("granite", {"logits_scaling": 0.05})],
)
def test_what_a_model_does_after_its_output_layer_is_kept(family, settings):
    model, tokenizer = save_model(family=family, **settings)
    write_lines(uneven_chats(4))
    trainer_for(CHATS, "epoch_iter.batch_per_device=3", model=HF).run()
    expected = model(**labelled(tokenizer, in_chatml(uneven_chats(4)))).loss.item()
    assert losses()[0] == pytest.approx(expected, abs=1e-5)


class LogitRows:
    def on_start(self, trainer):
        self.count = 0
        name = "head" if hasattr(trainer.model, "head") else "lm_head"
        getattr(trainer.model, name).register_forward_hook(self.add)

    def add(self, layer, inputs, logits):
        self.count += logits.shape[:-1].numel()


@pytest.mark.parametrize("model", [GPT, HF | {"lora": True}], ids=["gpt", "lora"])
@pytest.mark.parametrize("algorithms", ["[]", "[label_smoothing]"])
def test_it_trains_as_language_model_does_with_logits_for_answers_only(model, algorithms):
    _, tokenizer = save_model()
    write_lines(uneven_chats(8))
    data, rows = chats_input(tokenizer="./model"), LogitRows()
    chosen = f"algorithms={algorithms}", "optimizer=sgd", "optimizer.lr=0.5"
    trainer_for(data, *chosen, model=model).run(watchers=[rows])
    trainer_for(data, *chosen, "output.folder=whole", model=model, forward="language_model").run()
    assert losses() == pytest.approx(losses("whole"), abs=1e-5)
    answers = [answer for _, answer in in_chatml(uneven_chats(8))]
    assert rows.count == sum(map(len, tokenizer(answers)["input_ids"]))


def test_eval_scores_the_test_split_or_all_of_another_file_without_the_training_data():
    save_model()
    write_lines(uneven_chats(12))
    trainer = trainer_for(CHATS | {"test_fraction": 0.25}, "input.val=0.2", model=HF)
    result = trainer.run()
    assert evaluate_run("run")["test_loss"] == pytest.approx(result["metrics"]["test_loss"])
    os.remove("chats.jsonl")
    write_lines(uneven_chats(5, 12), "other.jsonl")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    expected = trainer.model(**labelled(tokenizer, in_chatml(uneven_chats(5, 12)))).loss.item()
    assert evaluate_run("run", ["input.path=other.jsonl"])["test_loss"] == pytest.approx(expected)


def test_eval_scores_the_path_that_it_is_given_though_the_run_had_a_test_file():
    save_tokenizer(template=CHATML)
    write_lines(uneven_chats(4))
    write_lines(uneven_chats(3, 4), "test.jsonl")
    write_lines(uneven_chats(3, 7), "other.jsonl")
    result = trainer_for(chats_input(test_path="test.jsonl")).run()
    by_path, by_test_path = (
        evaluate_run("run", [f"input.{option}=other.jsonl"]) for option in ("path", "test_path")
    )
    assert by_path == by_test_path and by_path["test_loss"] != result["metrics"]["test_loss"]


@pytest.mark.parametrize(
    "template",
    [CHATML, "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", False],
    ids=["chatml", "no end token", "none"],
)
def test_a_learnt_answer_is_written_whole_and_ends(template):
    save_tokenizer(kind="pieces")
    answers = {"the cat": "sat on a mat", "the dog": "ran"}
    write_lines({"prompt": prompt, "completion": text} for prompt, text in answers.items())
    trainer_for(chats_input(chat_template=template), "epoch_iter.num_steps=80").run()
    os.remove("chats.jsonl")
    for prompt, answer in answers.items():
        assert predict_run("run", prompt, length=20) == {"prediction": [answer]}


def test_a_pretrained_model_writes_beyond_max_length_as_far_as_it_has_positions():
    _, tokenizer = save_model(template=None, initializer_range=0.5)
    write_lines([{"prompt": "the", "completion": " cat"}])
    trainer = trainer_for(CHATS | {"max_length": 4}, model=HF | {"lora": True})
    trainer.run()
    ids = tokenizer(" cat" * 90, return_tensors="pt")["input_ids"]
    while ids.shape[1] < 96:
        ids = torch.cat([ids, trainer.model(ids).logits[:, -1:].argmax(2)], 1)
    likeliest = {"prediction": [tokenizer.decode(ids[0, 90:])]}
    assert predict_run("run", " cat" * 90) == likeliest
    assert predict_run("run", " cat" * 90, temperature=5.0) != likeliest
    with pytest.raises(DataError, match="the prompt has 96 tokens"):
        predict_run("run", " cat" * 96)


def test_the_exported_model_answers_and_stops_in_plain_transformers():
    save_model(template=None)
    Path("chat.jinja").write_text(CHATML)
    write_lines([chat("the cat", "sat on a mat")])
    trainer_for(CHATS | {"chat_template": "chat.jinja"}, "epoch_iter.num_steps=60", model=HF).run()
    assert predict_run("run", "the cat", length=20) == {"prediction": ["sat on a mat"]}
    folder = export_run("run")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    asked = tokenizer.apply_chat_template(
        chat("the cat")["messages"], add_generation_prompt=True, return_tensors="pt"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    written = model.generate(**asked, max_new_tokens=20)[0, asked["input_ids"].shape[1] :]
    assert tokenizer.decode(written) == "sat on a mat<stop>"


def test_the_copies_of_a_chat_stay_in_one_split():
    save_tokenizer(template=CHATML)
    write_lines(uneven_chats(10) * 4)
    trainer = trainer_for(chats_input(test_fraction=0.2))
    splits = *trainer.get_input_dataset("train").hold_out(0.25), trainer.get_input_dataset("test")
    assert [len(split) for split in splits] == [24, 8, 8]
    assert sum(len({tuple(ids.tolist()) for ids, _ in split}) for split in splits) == 10


def test_eval_does_not_hold_out_afterwards_what_was_learnt():
    save_tokenizer(template=CHATML)
    write_lines(uneven_chats(8))
    trainer_for(chats_input()).run()
    with pytest.raises(DataError, match="doesn't give the run's test split"):
        evaluate_run("run", ["input.test_fraction=0.5"])
