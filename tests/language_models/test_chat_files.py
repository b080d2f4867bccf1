"""Where chats come from, and how they are split."""

import json
from pathlib import Path

import datasets
import pytest

from tests.language_models.kit import (
    CHATML,
    chat,
    samples,
    save_tokenizer,
    uneven_chats,
    write_lines,
)
from trainer import DataError


@pytest.fixture(autouse=True)
def tokenizer_and_cache(own_directory_and_maps, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    save_tokenizer(template=CHATML)


def ids_of(dataset):
    return [tuple(ids.tolist()) for ids, _ in dataset]


def ids_in(records):
    return ids_of(samples(path=write_lines(records, "plain.jsonl")))


def test_a_file_saved_on_windows_gives_the_same_samples():
    records = [*uneven_chats(3), chat("a\u2028b\x85", "é")]
    lines = [json.dumps(each, ensure_ascii=False) for each in records]
    Path("chats.jsonl").write_text("\n \n".join(lines), encoding="utf-8-sig", newline="\r\n")
    assert ids_of(samples()) == ids_in(records)


def test_typed_tabs_and_the_marks_of_joined_files_give_the_same_samples():
    line = '\t{"prompt":\t"the\tcat", "completion": "sat"}\t\r\n'
    name = "mes données/Été 1.JSONL"
    Path(name).parent.mkdir()
    Path(name).write_bytes(f"\ufeff{line}\ufeff\r\n\ufeff{line}".encode())
    assert ids_of(samples(path=name)) == ids_in([{"prompt": "the\tcat", "completion": "sat"}] * 2)


def test_a_folder_of_files_saved_on_windows_gives_all_their_samples():
    Path("mes données").mkdir()
    for name, first in ("train 1.jsonl", 0), ("train 2é.JSONL", 2), ("test.JSONL", 4):
        lines = "".join(json.dumps(each) + "\n" for each in uneven_chats(2, first))
        Path("mes données", name).write_text(lines, encoding="utf-8-sig", newline="\r\n")
    Path("mes données/train sources.CSV").write_text("name,licence\nown,MIT\n")
    assert ids_of(samples(path="mes données")) == ids_in(uneven_chats(4))
    assert ids_of(samples("test", path="mes données")) == ids_in(uneven_chats(2, 4))


def test_roles_in_capitals_and_content_in_parts_give_the_same_samples():
    parts = [{"type": "text", "text": text} for text in ("the", " cat")]
    messages = [{"role": "User", "content": parts}, {"role": "Assistant", "content": "sat"}]
    assert ids_in([{"messages": messages}]) == ids_in([chat("the cat", "sat")])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "a", ', "not valid JSON"),
        (b'{"prompt": "a", "completion": "b",}', "no trailing comma"),
        (b'{"prompt": "a", "completion": "b"},', "no trailing comma"),
        (b'{"prompt": "a", "completion": "b"} // checked', "no comments"),
        (b"# More", "no comments"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b'{"n": 1%s}' % (b"0" * 5000), "too long", id="long"),
        (b'["a"]', "not a JSON object"),
        (b'{"prompt": "caf\xe9", "completion": "b"}', "not UTF-8"),
        (b'{"prompt": "\\ud83d", "completion": "b"}', "half of a character"),
        (b'{"prompt": "a", "answer": "b"}', "needs .* it has 'prompt', 'answer'"),
        (b'{"prompt": "a", "completion": 4}', '"completion" must be text'),
        (b'{"messages": "a"}', "must be a list"),
        (b'{"messages": [{"role": "gpt", "content": "a"}]}', "message 1 has the role 'gpt'"),
        (b'{"messages": [{"role": "user"}]}', 'message 1: "content" is missing'),
    ],
)
def test_a_bad_line_is_named(line, message):
    Path("chats.jsonl").write_bytes(json.dumps(chat("a", "b")).encode() + b"\n\n" + line)
    with pytest.raises(DataError, match=f"chats.jsonl, line 3.*{message}"):
        samples()


@pytest.mark.parametrize("path", ["gone.jsonl", "data/gone.jsonl"])
def test_a_missing_file_is_not_taken_for_a_name(path):
    with pytest.raises(DataError, match=f"can't read .*{path}"):
        samples(path=path)


def test_a_test_split_is_held_out_only_when_asked_and_by_seed():
    write_lines(uneven_chats(20))
    assert samples("test") is None
    train, test = (ids_of(samples(split, test_fraction=0.25)) for split in ("train", "test"))
    assert len(test) == 5 and sorted(train + test) == sorted(ids_of(samples()))
    assert ids_of(samples("test", "seed=1", test_fraction=0.25)) != test


def test_the_fingerprint_follows_the_tokens_and_not_the_path():
    write_lines([chat("the cat", "sat")])
    same = samples(path=write_lines([chat("the cat", "sat")], "same.jsonl"))
    other = samples(path=write_lines([chat("the cat", "mat")], "other.jsonl"))
    assert same.fingerprint() == samples().fingerprint() != other.fingerprint()


def test_a_saved_data_set_gives_its_own_splits():
    parts = {"train": uneven_chats(4), "test": uneven_chats(2, 4), "validation": uneven_chats(1, 6)}
    saved = {name: datasets.Dataset.from_list(rows) for name, rows in parts.items()}
    datasets.DatasetDict(saved).save_to_disk("data/chats")
    for split, name in (("train", "train"), ("test", "test"), ("val", "validation")):
        assert ids_of(samples(split, path="data/chats")) == ids_in(parts[name])
    assert ids_of(samples(path="data/chats", train_split="test")) == ids_in(parts["test"])
    with pytest.raises(DataError, match="no split 'dev', only train, test, validation"):
        samples("test", path="data/chats", test_split="dev")


def test_a_folder_of_files_is_loaded_and_a_bad_line_in_it_named():
    Path("data").mkdir()
    write_lines(uneven_chats(3), "data/train.jsonl")
    assert ids_of(samples(path="data")) == ids_in(uneven_chats(3))
    assert samples("test", path="data") is None
    Path("data/test.jsonl").write_text(json.dumps(chat("a", "b")) + '\n{"messages": [\n')
    with pytest.raises(DataError, match=r"test.jsonl, line 2: not valid JSON"):
        samples(path="data")


def test_a_name_goes_to_datasets_as_it_was_given(monkeypatch):
    hub = {("owner/chats", "short"): {"train": uneven_chats(2)}}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: hub[name])
    assert ids_of(samples(path="owner/chats", subset="short")) == ids_in(uneven_chats(2))
