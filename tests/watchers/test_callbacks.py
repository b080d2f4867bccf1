"""Each callback that only watches, by what it leaves."""

import json
import struct
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.engine.kit import Drawn, assemble, column, ids, labelled, logged, loss_is_w, train
from tests.ranks import on_ranks
from tests.store.harness import RUN, crash_at, make_project, stop_at, undisturbed, weights
from tests.store.harness import train as train_project
from trainer import read_metrics
from trainer.errors import ChangedRunError


def with_callbacks(*names):
    return f"callbacks={json.dumps(['stages.py:Disturbance', *names])}"


def in_the_log(name):
    return [(row["step"], pytest.approx(row[name])) for row in read_metrics(RUN) if name in row]


def test_tensorboard_shows_each_number_once_after_a_crash_and_a_stop():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    make_project(output={"checkpoint_every_steps": 4})
    crash_at(7, with_callbacks("tensorboard"))
    stop_at(10, with_callbacks("tensorboard"))
    train_project(with_callbacks("tensorboard"))
    events = EventAccumulator(str(RUN / "tensorboard")).Reload()
    seconds = {file.name.split(".")[3] for file in (RUN / "tensorboard").iterdir()}
    assert len(in_the_log("train_loss")) == 12 and len(seconds) == 3
    for name in ("train_loss", "lr", "test_loss"):
        assert [(each.step, each.value) for each in events.Scalars(name)] == in_the_log(name)


def wandb_records(file):
    """The file is a LevelDB log: blocks of 32 KiB, and 7 bytes before each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_wandb_stores_the_log_and_the_opts_under_one_id_across_a_resume(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb-home").resolve()))
    import wandb

    make_project()
    callbacks = with_callbacks({"name": "wandb", "project": "birds"})
    try:
        stop_at(7, callbacks)
        train_project(callbacks)
    finally:
        wandb.teardown()
    files = sorted(RUN.glob("wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    runs = [record.run for record in records if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 1
    assert (runs[0].project, runs[0].display_name) == ("birds", "run")
    assert values(runs[0].config.update)["epoch_iter"]["num_steps"] == 12
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    for name in ("train_loss", "test_loss"):
        assert [(row["step"], row[name]) for row in rows if name in row] == in_the_log(name)


def traced(folder):
    events = json.loads(Path(folder, "profile/rank-0.json").read_text())["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "user_annotation"]


@pytest.mark.parametrize(
    ("skip", "length", "steps"), [(2, 9, [3, 4]), (0, 9, [1, 2]), (5, 4, [3, 4]), (5, 1, [1])]
)
def test_the_profiler_traces_the_steps_after_those_it_skips(skip, length, steps):
    def marking(self, model, batch):
        with torch.profiler.record_function(f"forward {self.step + 1}"):
            return model.w * 1

    callbacks = f"callbacks=[{{name: profiler, skip: {skip}, steps: 2}}]"
    names = traced(train(ids(length), marking, callbacks, global_batch_size=1).folder)
    assert sorted(n for n in names if n.startswith("forward")) == [f"forward {n}" for n in steps]
    assert {f"step {n}" for n in steps} <= set(names)


def test_a_trace_that_was_cut_short_is_made_by_the_resumed_run():
    make_project()
    callbacks = with_callbacks({"name": "profiler", "skip": 1})
    stop_at(2, callbacks)
    train_project(callbacks)
    assert sorted(n for n in traced(RUN) if n.startswith("step")) == ["step 4", "step 5", "step 6"]


def test_the_speed_monitor_tells_waiting_for_data_from_work(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def load(index):
        now[0] += 3 if index < 4 else 0
        return index

    def forward(self, model, batch):
        now[0] += 2 if model.training else 1000
        return model.w * 1

    overrides = "callbacks=[speed_monitor]", "output.log_every_steps=2"
    data = {"train": Drawn(8, load), "test": ids(1)}
    trainer = train(data, forward, *overrides, global_batch_size=2, num_train_iteration_per_test=2)
    assert logged(trainer, "data_wait_share") == {2: 12 / 16, 4: 0}
    assert logged(trainer, "samples_per_second") == {2: 4 / 16, 4: 4 / 4}
    assert 50 < trainer.metrics["peak_memory_mib"] < 50_000


@pytest.mark.parametrize("micro_batch", [8, 3])
def test_grad_norm_is_that_of_the_whole_batch_before_clipping(micro_batch):
    def linear():
        torch.manual_seed(0)
        return nn.Linear(4, 3)

    data, model, expected = labelled(8), linear(), {}
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for step in (1, 2, 3):
        optimizer.zero_grad()
        functional.cross_entropy(model(data.tensors[0]), data.tensors[1]).backward()
        expected[step] = float(nn.utils.clip_grad_norm_(model.parameters(), 0.1))
        optimizer.step()
    options = {"model": linear, "update": {"name": "standard", "clip_norm": 0.1}, "num_steps": 3}
    sizes = {"global_batch_size": 8, "batch_per_device": micro_batch}
    trainer = train(data, "classification", "callbacks=[grad_norm]", **options, **sizes)
    assert min(expected.values()) > 0.1
    assert logged(trainer, "grad_norm") == pytest.approx(expected, rel=1e-5)


COUNTER = """
    class Counter:
        only_watches = True
        def on_step(self, trainer): ...
        def state_dict(self): return {}
        def load_state_dict(self, state): ...
"""


def test_callbacks_that_only_watch_come_and_go_on_a_resume(caplog):
    make_project(COUNTER)
    stop_at(3)
    stop_at(6, with_callbacks("grad_norm", "speed_monitor", "stages.py:Counter"))
    train_project()
    assert [step for step, _ in in_the_log("grad_norm")] == [4, 5, 6]
    assert weights() == undisturbed()[0]
    assert "starts anew" not in caplog.text


def test_other_callbacks_can_neither_come_nor_go():
    stopping = "callbacks=[{name: early_stopping, metric: train_loss}]"
    for folder, before, after in (("a", [], [stopping]), ("b", [stopping], [])):
        train(ids(2), loss_is_w, *before, folder=folder)
        with pytest.raises(ChangedRunError, match="callbacks"):
            assemble(ids(2), loss_is_w, *after, folder=folder, num_epochs=2).run()


def watch_on_this_rank():
    def forward(self, model, batch):
        return model.w * batch[0].mean() if model.training else -model.w

    stopping = {"name": "early_stopping", "metric": "test_loss", "patience": 2}
    callbacks = [stopping, "grad_norm", "tensorboard", {"name": "profiler", "skip": 0}]
    data, options = {"train": column(1, 2, 6), "test": column(0)}, {"folder": "run"}
    return train(data, forward, f"callbacks={json.dumps(callbacks)}", num_epochs=9, **options).step


def test_two_ranks_stop_together_and_leave_one_log_and_a_trace_each():
    assert on_ranks(2, watch_on_this_rank) == [3, 3]
    assert in_the_log("grad_norm") == [(1, 3), (2, 3), (3, 3)]
    assert len(list(RUN.glob("tensorboard/*"))) == 1
    assert {file.name for file in RUN.glob("profile/*")} == {"rank-0.json", "rank-1.json"}
