import json
import os
import shutil

import pytest

from tests.store.harness import (
    RUN,
    command,
    contents,
    cut_short,
    flip_a_byte,
    make_project,
    outcome,
    shelf,
    stop_at,
    take_notes,
    train,
    undisturbed,
    weights,
)
from tests.support import write
from trainer import CheckpointError, RunFolderError, load_run, read_metrics

NEWEST = RUN / "checkpoints/step-20"


@pytest.fixture
def expected():
    """Checkpoints at steps 10 and 20, of a run of 22 steps."""
    make_project(epoch_iter={"num_steps": 22}, output={"checkpoint_every_steps": 10})
    whole = undisturbed()
    stop_at(20)
    take_notes("trained")
    return whole


@pytest.mark.parametrize("damage", [cut_short, flip_a_byte, os.remove])
def test_any_damaged_file_gives_a_warning_and_the_earlier_checkpoint(expected, damage, caplog):
    RUN.rename("sound")
    names = os.listdir("sound/checkpoints/step-20")
    assert {"manifest.json", "model.safetensors", "optimizers.safetensors"} < set(names)
    for name in names:
        shutil.copytree("sound", RUN)
        damage(NEWEST / name)
        caplog.clear()
        train()
        assert "step-20 is damaged" in caplog.text and name in caplog.text
        assert len(take_notes("trained")) == 12 * 4
        assert outcome() == expected
        assert shelf() == {"damaged-step-20", "step-20", "step-22"}
        shutil.rmtree(RUN)


def test_with_every_checkpoint_damaged_it_never_starts_again(expected):
    cut_short(NEWEST / "model.safetensors")
    flip_a_byte(RUN / "checkpoints/step-10/model.safetensors")
    before = contents()
    for _ in range(2):
        failed = command()
        assert failed.status == 1 and "Traceback" not in failed.output
        assert "step-10" in failed.output and "step-20" in failed.output
    assert (contents(), take_notes("trained")) == (before, [])


def test_a_flipped_format_digit_is_damage_and_not_a_newer_format(expected):
    manifest = NEWEST / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 3'))
    train()
    assert outcome() == expected


@pytest.mark.parametrize("file", [NEWEST / "manifest.json", RUN / "run.json"])
def test_a_newer_format_is_refused_by_name(expected, file):
    file.write_text(json.dumps({"format": 7, "laid out": "otherwise"}))
    before = contents()
    for attempt in (train, lambda: load_run(RUN)):
        with pytest.raises((CheckpointError, RunFolderError), match=r"format 7.*up to 1"):
            attempt()
    assert contents() == before


def test_a_changed_record_is_refused(expected):
    record = RUN / "run.json"
    record.write_text(record.read_text().replace('"lr": 0.01', '"lr": 0.03'))
    with pytest.raises(RunFolderError, match=r"run\.json is damaged"):
        train("optimizer.lr=0.03")


@pytest.mark.parametrize("damage", [cut_short, os.remove])
def test_a_damaged_opts_file_is_written_again(expected, damage):
    sound = (RUN / "opts.json").read_text()
    damage(RUN / "opts.json")
    train()
    assert (outcome(), (RUN / "opts.json").read_text()) == (expected, sound)


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: log.replace(b"\n", b"\r"),
        lambda log: b"\xef\xbb\xbf" + log,
        lambda log: log.replace(b"\n", b"\n\n"),
        lambda log: log + b'{"step": 21, "tra',
        lambda log: log[:-9],
    ],
)
def test_a_log_saved_by_another_program_loses_no_row(expected, change):
    log = RUN / "metrics.jsonl"
    log.write_bytes(change(log.read_bytes()))
    train()
    assert outcome() == expected


@pytest.mark.parametrize("end", ["", '\n{"step": 3, "lo'])
def test_blank_lines_and_a_missing_line_end_are_no_damage(end, caplog):
    write(RUN / "metrics.jsonl", '{"step": 1}\n\n{"step": 2}' + end)
    assert ([row["step"] for row in read_metrics(RUN)], caplog.text) == ([1, 2], "")


@pytest.mark.parametrize("damage", [cut_short, os.remove])
def test_a_cut_log_keeps_its_whole_rows_and_the_run_finishes(expected, damage, caplog):
    log = RUN / "metrics.jsonl"
    damage(log)
    kept = log.read_text().count("\n") if log.exists() else 0
    train()
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    assert [row["step"] for row in rows] == [*range(1, kept + 1), 20, 21, 22]
    assert "has changed since the checkpoint" in caplog.text
    assert weights() == expected[0]


def test_damaged_final_weights_are_named_and_can_be_made_again(expected):
    train()
    take_notes("trained")
    flip_a_byte(RUN / "model.safetensors")
    for attempt in (train, lambda: load_run(RUN)):
        with pytest.raises(CheckpointError, match=r"model\.safetensors.*Delete result\.json"):
            attempt()
    (RUN / "result.json").unlink()
    train()
    assert (outcome(), take_notes("trained")) == (expected, [])


@pytest.mark.parametrize("text", ["", '{"step": 3}'])
def test_a_changed_result_file_is_reported_and_left_alone(expected, text, caplog):
    result = train()
    (RUN / "result.json").write_text(text)
    assert train() == load_run(RUN).result == result
    assert "result.json isn't what the run wrote" in caplog.text
    assert (RUN / "result.json").read_text() == text
