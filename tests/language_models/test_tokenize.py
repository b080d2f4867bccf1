"""`modmap tokenize`."""

import json
import os
import random
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.language_models.kit import WORDS, save_tokenizer, write_lines
from tests.support import MODMAP
from trainer.cli.main import main


def tokenize(*arguments, to="tokens"):
    return CliRunner().invoke(main, ["tokenize", *arguments, "--tokenizer=tokenizer", f"--to={to}"])


def tokens_in(folder="tokens"):
    manifest = json.loads(Path(folder, "tokens.json").read_text())
    shards = [np.fromfile(Path(folder, name), manifest["dtype"]) for name in manifest["shards"]]
    return np.concatenate(shards).tolist()


def prose(words, gaps=(" ", " ", " ", "  ", "\n", "\n\n", "", " é😀", "</s>")):
    chance = random.Random(words)
    return "".join(chance.choice(gaps) + chance.choice(WORDS) for _ in range(words))


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_each_document_is_tokenized_as_a_whole_and_ended_once(kind):
    tokenizer = save_tokenizer(kind=kind)
    # Longer than what is tokenized at once, with cuts in prose and in a run with no space.
    long, run = prose(32_000), "b" + "a" * 140_000
    Path("long.txt").write_text(long + run, encoding="utf-8-sig", newline="\r\n")
    Path("empty.txt").touch()
    write_lines(({"body": text} for text in ("the cat", "", long, "sat</s>")), "more.JSONL")
    result = tokenize("long.txt", "empty.txt", "more.JSONL", "--field=body", "--shard-tokens=50000")
    documents = tokenizer([long + run, "the cat", long, "sat"])["input_ids"]
    expected = [token for ids in documents for token in (*ids, tokenizer.eos_token_id)]
    assert tokens_in() == expected
    assert f"{len(expected):,} tokens in {-(-len(expected) // 50_000)} shard" in result.output


def test_memory_does_not_grow_with_a_text_file():
    save_tokenizer()
    peaks = []
    for size in (1, 5, 12):
        Path("text.txt").write_text(" assistant" * 10_000 * size)
        tracemalloc.start()
        assert tokenize("text.txt", to=f"tokens{size}").exit_code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_used_folder_is_never_overwritten():
    save_tokenizer()
    Path("one.txt").write_text("the cat")
    Path("two.txt").write_text("a dog")
    Path("tokens").mkdir()
    assert tokenize("one.txt").exit_code == 0
    before = tokens_in()
    for taken in ("tokens", "one.txt"):
        result = tokenize("two.txt", to=taken)
        assert result.exit_code == 2 and "exists already" in result.output
    assert tokens_in() == before and Path("one.txt").read_text() == "the cat"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"the cat\n" * 20_000 + b"caf\xe9", "a.txt, line 20001: not UTF-8"),
        ("a.txt", "cat".encode("utf-16-le"), "a.txt, line 1: not UTF-8 text, since it holds NUL"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "a"}', 'a.jsonl, line 2: no text under "text"'),
    ],
    ids=["latin-1", "utf-16", "no field"],
)
def test_a_bad_file_is_named_with_its_line_and_nothing_is_left(name, content, message):
    save_tokenizer()
    Path("good.txt").write_text("the cat")
    Path(name).write_bytes(content)
    result = tokenize("good.txt", name)
    assert result.exit_code == 1 and message in result.output
    assert not list(Path().glob("tokens*"))


def test_a_killed_run_leaves_nothing_that_looks_complete():
    save_tokenizer()
    Path("first.txt").write_text("the cat")
    os.mkfifo("endless.txt")
    command = [
        MODMAP,
        "tokenize",
        "first.txt",
        "endless.txt",
        "--tokenizer=tokenizer",
        "--to=tokens",
    ]
    with subprocess.Popen(command) as process, open("endless.txt", "w"):
        process.kill()
        process.wait()
    assert list(Path().glob("*/shard-00000.bin"))
    assert not Path("tokens").exists() and not list(Path().glob("*/tokens.json"))
    assert tokenize("first.txt").exit_code == 0
