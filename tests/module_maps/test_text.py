import gzip
from pathlib import Path

import pytest

from tests.module_maps.experiments import TINY_GPT, VERSE, assemble, refusal, train
from trainer import get_trainer

TEXT = {"name": "text", "path": "text.txt", "context": 4}
STAGES = {"input": TEXT, "model": TINY_GPT, "forward": "language_model"}
ALPHABET = "abcdefghijklmnopqrst"


def spelled(dataset):
    def spell(ids):
        return "".join("_" if each == -100 else dataset.vocabulary[each] for each in ids)

    return [(spell(ids), spell(next_ids)) for ids, next_ids in dataset]


def windows(content, split, *overrides):
    Path("text.txt").write_bytes(content)
    return spelled(assemble(*overrides, **STAGES).get_input_dataset(split))


def test_the_end_of_the_text_is_the_test_split_and_is_predicted_once():
    content, fraction = ALPHABET.encode(), "input.test_fraction=0.35"
    trained = [("abcd", "bcde"), ("efgh", "fghi"), ("ijkl", "jklm")]
    assert windows(content, "train", fraction) == trained
    assert windows(content, "test", fraction) == [("nopq", "opqr"), ("rsaa", "st__")]


def test_stride_spaces_the_training_windows():
    found = windows(b"abcdefg", "train", "input.stride=1", "input.test_fraction=0")
    assert found == [("abcd", "bcde"), ("bcde", "cdef"), ("cdef", "defg")]


def test_a_val_fraction_is_the_end_of_the_training_text():
    Path("text.txt").write_text(ALPHABET)
    seen = {True: set(), False: set()}

    class Watcher:
        def on_start(self, trainer):
            trainer.model.register_forward_pre_hook(
                lambda model, ids: seen[model.training].update(ids[0].flatten().tolist())
            )

    split = "input.val=0.25", "input.test_fraction=0", "input.stride=1"
    assemble(*split, **STAGES, batch=16).run(watchers=[Watcher()])
    assert seen == {True: set(range(14)), False: {15, 16, 17, 18}}


@pytest.mark.parametrize(
    "content",
    [
        "é\n猫😀x".encode(),
        "é\r\n猫😀x".encode(),
        "é\r猫😀x".encode(),
        "é\n猫😀x".encode("utf-8-sig"),
    ],
)
def test_line_ends_and_a_byte_order_mark_change_nothing(content):
    assert windows(content, "train", "input.test_fraction=0") == [("é\n猫😀", "\n猫😀x")]


def test_the_vocabulary_covers_characters_that_only_the_test_split_has():
    Path("text.txt").write_text("ba" * 20 + "z")
    assert train(**STAGES).data_spec == {"vocab_size": 3, "context": 4, "vocabulary": "abz"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "text.txt is empty"),
        (b"abc", "the train split has 3 characters, and needs at least 5"),
        (b"abcdefgh", "the held-out split has 1 characters"),
        ("one\ntwo\ncafé\n".encode("cp1252"), "text.txt, line 3: not UTF-8"),
        (VERSE.encode() + "猫".encode()[:2], "text.txt, line 17: not UTF-8"),
        (VERSE.encode("utf-16"), "not UTF-8"),
        (VERSE.encode("utf-16-le"), "text.txt, line 1: not UTF-8 text, since it holds NUL"),
        (gzip.compress(VERSE.encode(), mtime=0), "not UTF-8"),
    ],
    ids=["empty", "short", "short test", "cp1252", "cut off", "utf-16", "bare utf-16", "gzip"],
)
def test_an_unusable_text_is_refused_with_the_cause(content, cause):
    Path("text.txt").write_bytes(content)
    assert cause in refusal(**STAGES)


def test_a_missing_text_is_named_and_the_corrected_run_works():
    assert "input.path=FILE" in refusal(**{**STAGES, "input": "text"})
    assert "text.txt: No such file" in refusal(**STAGES)
    assert "Is a directory" in refusal("input.path=.", **STAGES)
    Path("text.txt").write_text(VERSE)
    assert train(**STAGES).step == 2


def test_the_quickstart_is_scored_on_lines_that_it_was_not_trained_on():
    def lines(split):
        windows = get_trainer("quickstart").get_input_dataset(split)
        return set("".join(windows.vocabulary[each] for each in windows._ids.tolist()).split("\n"))

    assert len(lines("test")) > 100 and lines("test") & lines("train") <= {""}
