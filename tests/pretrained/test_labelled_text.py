import json
import logging
import os
from collections import Counter
from pathlib import Path

import pandas
import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from tests.conformance import train
from tests.pretrained import kit
from tests.support import write
from trainer import DataError, evaluate_run, export_run, get_trainer, load_run, predict_run

TEXTS = [text for text, _ in kit.reviews(9)]
NO_TEST = "input.test_fraction=0"


def one_at_a_time(model, tokenizer, texts):
    """With no padding at all."""
    rows = [model.eval()(**tokenizer(text, return_tensors="pt")).logits for text in texts]
    return torch.cat(rows).softmax(1).detach()


def assert_predicts(columns, probabilities, classes=("happy", "neutral", "sad")):
    confidence, chosen = probabilities.max(1)
    assert columns["prediction"] == [classes[each] for each in chosen]
    assert columns["confidence"] == pytest.approx(confidence.tolist(), abs=1e-4)


def samples(opts, split, *overrides):
    trainer = get_trainer(opts, overrides)
    trainer.data_spec = None
    dataset = trainer.get_input_dataset(split)
    return [(tuple(inputs["input_ids"].tolist()), label) for inputs, label in dataset]


def test_an_adapter_and_a_new_head_learn_the_moods():
    opts = kit.moods(kit.bert(), dropout=0, lora={"target_modules": "all-linear"})
    opts["model"]["optimizer_py"] = {"name": "adamw", "lr": 0.02}
    train(opts, "run", NO_TEST, "epoch_iter.num_steps=50", "epoch_iter.global_batch_size=30")
    assert predict_run("run", "reviews.csv")["prediction"] == [mood for _, mood in kit.reviews()]


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("model", [kit.bert, kit.gpt2])
def test_predictions_are_those_of_the_export_in_plain_libraries(model, lora):
    train(kit.moods(name := model(), lora=lora), "run")
    folder = export_run("run")
    if lora:
        config = AutoConfig.from_pretrained(folder / "base_config")
        base = AutoModelForSequenceClassification.from_pretrained(name, config=config)
        plain = PeftModel.from_pretrained(base, folder)
    else:
        plain = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    expected = one_at_a_time(plain, tokenizer, TEXTS)
    assert list(plain.config.id2label.values()) == ["happy", "neutral", "sad"]
    new = kit.write_reviews("new.csv", [[text] for text in TEXTS], ["Text"])
    assert_predicts(predict_run("run", new), expected)
    assert_predicts(predict_run("run", TEXTS[4]), expected[4:5])
    padded = plain(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(padded.softmax(1), expected)


@pytest.mark.parametrize("model", [kit.bert, kit.gpt2])
def test_micro_batches_change_nothing(model):
    opts = kit.moods(model(), dropout=0)
    split = train(opts, "split", "epoch_iter.batch_per_device=2")
    torch.testing.assert_close(split, train(opts, "whole"), rtol=1e-4, atol=1e-4)


def test_each_format_gives_the_same_samples():
    folder, frame = kit.bert(), pandas.DataFrame(kit.reviews(), columns=["text", "mood"])
    expected = samples(kit.moods(folder), "train")
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    frame.to_excel("a.xlsx")
    frame.loc[0, "mood"] = " Happy"
    frame.loc[len(frame)] = "a film", None
    body = frame.to_csv(sep=";", index=False, header=["TEXT", "Mood "], lineterminator="\r\n")
    Path("a.csv").write_bytes(f"\ufeffReviews\r\n\r\n{body};\r\n".encode())
    for name in "a.jsonl", "a.parquet", "a.xlsx", "a.csv":
        assert samples(kit.moods(folder, name), "train") == expected, name


def test_held_out_rows_are_stratified_and_have_no_copy_in_training():
    opts = kit.moods(kit.bert(), kit.write_reviews(rows=kit.reviews() * 2))
    kept, held = samples(opts, "train"), samples(opts, "test")
    assert len(kept) == 48 and Counter(label for _, label in held) == {0: 4, 1: 4, 2: 4}
    assert not set(kept) & set(held)
    assert set(samples(opts, "test", "seed=1")) != set(held)


def test_long_texts_are_cut_and_counted(caplog):
    rows = [*kit.reviews(), ("good " * 40, "happy"), ("bad " * 15, "sad"), ("so " * 14, "sad")]
    with caplog.at_level(logging.INFO):
        ids = samples(kit.moods(kit.bert(), kit.write_reviews(rows=rows)), "train", NO_TEST)
    assert ids[30][0] == (3, *[4] * 14, 2)
    assert "Cut 2 of 33 texts in reviews.csv to 16 tokens" in caplog.text


def test_other_data_is_scored_whole_by_the_saved_classes():
    _, scores = train(kit.moods(kit.gpt2()), "run")
    assert evaluate_run("run")["test_loss"] == pytest.approx(scores["test_loss"])
    os.remove("reviews.csv")
    write("sad.jsonl", "".join(json.dumps({"text": t, "mood": "sad"}) + "\n" for t in TEXTS))
    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    expected = -one_at_a_time(load_run("run").model, tokenizer, TEXTS)[:, 2].log().mean()
    scored = evaluate_run("run", ["input.path=sad.jsonl"])
    assert scored["test_loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_predict_keeps_empty_texts_and_refuses_a_wrong_name_or_tokenizer():
    train(kit.moods(kit.gpt2()), "run")
    new = kit.write_reviews("new.csv", [["good", 1], ["", 2], ["bad", 3]], ["text", "id"])
    assert predict_run("run", new)["text"] == ["good", "", "bad"]
    with pytest.raises(DataError, match=r"can't read nwe\.csv"):
        predict_run("run", "nwe.csv")
    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    tokenizer.add_tokens("cinema")
    tokenizer.save_pretrained("gpt2")
    with pytest.raises(DataError, match="has other tokens"):
        predict_run("run", new)


GOOD = '{"text": "good", "mood": 1}\n{"text": "bad", "mood": 0}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD + '\n{"text": "so"}\n', r"a\.jsonl, line 4: no key 'mood'"),
        ("a.jsonl", GOOD + '{"text": "so", "mood": [0, 1]}', "line 3: 'mood' must be text or a"),
        ("a.jsonl", GOOD + '{"text": "so"', "line 3: not valid JSON"),
        ("a.csv", "review,mood\ngood,1\nbad,0\n", r"a\.csv has no column 'text'"),
        ("a.csv", "text,mood\n,1\n,0\n", "the text column 'text' is empty"),
        ("a.csv", "text,mood\ngood,1\nbad,1\n", "only the value '1'"),
        ("a.csv", "text,mood\n" + "".join(f"a,{n}.5\n" for n in range(99)), "aren't classes"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(name, content, message):
    with pytest.raises(DataError, match=message):
        get_trainer(kit.moods(kit.bert(), write(name, content))).run()


def test_a_class_that_only_the_test_file_has_is_named():
    kit.write_reviews("test.csv", [("good", "happy"), ("so", "bored")])
    with pytest.raises(DataError, match=r"test\.csv, line 3: 'bored' in the column 'mood'"):
        get_trainer(kit.moods(kit.bert()), ["input.test_path=test.csv"]).run()


def test_a_folder_without_a_tokenizer_is_refused():
    folder = kit.bert()
    for file in Path(folder).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(DataError, match="bert has no tokenizer"):
        get_trainer(kit.moods(folder)).run()
