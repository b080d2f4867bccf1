"""What a sweep is given: its values, its trials' names, and all that is refused."""

import json
import subprocess
import sys
import threading
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support import write
from tests.sweeps.kit import OPTS, files_in
from trainer import OptsError, RunFolderError, get_trainer, registerModuleMap, sweep
from trainer.cli.main import main
from trainer.studies.sweeps.grid import checked_grid, combinations, parse_grid, trial_name
from trainer.studies.sweeps.places import Needs, Places


def names(grid):
    return [trial_name(values) for values in combinations(checked_grid(grid, [0]))]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("sgd, adamw/no_decay,net.py:Net", ["sgd", "adamw/no_decay", "net.py:Net"]),
        ("1e-3,2,null,true,007", [0.001, 2, None, True, "007"]),
        ("[],[8, 8],[[1,2],[3]]", [[], [8, 8], [[1, 2], [3]]]),
        ("{name: a, b: [1,2]},{name: '},'}", [{"name": "a", "b": [1, 2]}, {"name": "},"}]),
        ("\"a, b\",'1',\"\",it's,x=y's", ["a, b", "1", "", "it's", "x=y's"]),
        ("${oc.env:A,b},c", ["${oc.env:A,b}", "c"]),
    ],
)
def test_only_commas_between_values_divide_them(text, values):
    assert [node.plain() for node in parse_grid([f"user.x={text}"])["user.x"]] == values


def test_a_name_depends_on_neither_spelling_nor_order_nor_the_other_values():
    typed = names(parse_grid(["optimizer.lr=1e-2,1e-3", "optimizer=sgd"]))
    given = names({"optimizer": ("sgd",), "optimizer.lr": np.array([0.001])})
    assert typed[1:] == given == ["optimizer=sgd,optimizer.lr=0.001,seed=0"]


def test_awkward_values_get_safe_and_distinct_names():
    long = "x" * 300
    values = ["../a", "../b", "a/b", "a:b", "a-b", "", [], {}, "猫", "犬", f"a{long}", f"b{long}"]
    found = names({**{f"user.key{i}": [long] for i in range(9)}, "user.z": values})
    found += names({"user.a": values})
    assert len(set(found)) == 2 * len(values)
    for name in found:
        Path(name).mkdir()
    assert sorted(found) == sorted(path.name for path in Path().iterdir())


def test_all_problems_come_at_once_each_once_and_leave_no_folder():
    grid = {"optimizer": ["sgd", "adamw", "adamm"], "optimizer.momentum": [0.5, "much"]}
    with pytest.raises(OptsError) as refusal:
        sweep(OPTS, grid, 2, overrides=["epoch_iter.num_step=3", "output.folder=runs/a"])
    problems = refusal.value.problems
    expected = ["'num_steps'", "no such option", "'adamm'", "got 'much'"]
    assert [sum(text in problem for problem in problems) for text in expected] == [1, 1, 1, 1]
    assert len(problems) == 4 and "(in " not in problems[0]
    assert "(in optimizer=sgd,optimizer.momentum=much,seed=0 and 1 more)" in str(refusal.value)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "optimizer.lr"], "write KEY=A,B"),
        (["--grid", "optimizer.lr=1,"], "a value is missing"),
        (["--grid", "model.hidden=[1,2"], "brackets"),
        (["--grid", "optimizer.lr=1e-3,0.001"], "has 0.001 twice"),
        (["--grid", "seed=1", "--grid", "seed=2"], "is given twice"),
        (["--grid", "optimizer=sgd", "--grid", "model.optimizer_py=adamw"], "the same key"),
        (["--grid", "seed=1,2", "--seeds", "2"], "not both"),
        (["--grid", "output.folder=a,b"], "can't be in its grid"),
        (["--grid", "=1"], "not a key"),
        (["--seeds", "10001"], "at most 10,000 trials"),
        (["seed=x", "--seeds", "2"], "seed (command line): should be"),
        (["distributed.num_shards=2"], "on this one host"),
    ],
)
def test_a_bad_command_is_refused(arguments, message):
    result = CliRunner().invoke(main, ["sweep", write("exp.json", json.dumps(OPTS)), *arguments])
    assert result.exit_code == 2 and message in result.output
    assert not Path("sweep").exists()


@pytest.mark.parametrize("values", ["sgd", [], 0.1, {"name": "sgd"}])
def test_a_grids_values_are_a_list(values):
    with pytest.raises(OptsError, match="grid optimizer: should be a list"):
        sweep(OPTS, {"optimizer": values})


HUGE_SWEEPS = """
    import math, resource, time
    from trainer import OptsError, sweep
    from trainer.cli.main import main

    seconds = math.ceil(time.process_time()) + 1
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))  # Too little for torch.
    for grid, seeds in [
        ({"user.a": range(10**15)}, 1),
        ({"user.a": range(10**30)}, 1),
        ({}, range(10**30)),
        ({}, 10**5000),
        ({f"user.key{i}": range(10_000) for i in range(1000)}, 1),
        ({"user.a": range(100)}, 101),
    ]:
        try:
            sweep("quickstart", grid, seeds)
        except OptsError as refusal:
            print(refusal)
    lists = ",".join(f"[{i}]" for i in range(10_000))
    for arguments in [
        [f"--grid=user.key{i}=1,2,3" for i in range(50)],
        [f"--grid=user.key{i}={lists}" for i in range(10)],
        [f"--grid=user.a={lists}", "--seeds=2"],
    ]:
        try:
            main(["sweep", "quickstart", *arguments])
        except SystemExit as ending:
            assert ending.code == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to RLIMIT_AS")
def test_huge_sweeps_are_refused_briefly_within_limits_on_time_and_memory():
    command = [sys.executable, write("huge.py", HUGE_SWEEPS)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    refusals = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 0 and len(refusals) == 9, done.stderr
    assert all("at most 10,000 trials" in each and len(each) < 300 for each in refusals)
    assert "has 101 seeds x 100 of user.a." in refusals[5] and not Path("runs").exists()


def test_a_grids_values_together_are_held_to_the_limits_of_opts():
    for values in ([range(10**12)], [range(n, n + 50_000) for n in range(10_000)]):
        with pytest.raises(OptsError, match=r"user\.a.*at most 100,000 keys and values"):
            sweep(OPTS, {"user.a": values})


def test_a_sweep_may_be_as_large_as_the_limit():
    assert len(set(names({"user.a": range(100), "user.b": range(100)}))) == 10_000


def test_what_a_stage_brings_along_is_held_once_for_all_trials():
    data = bytes(8 << 20)
    registerModuleMap({"heavy": {"gen_optimizer_fun": lambda self, model: data}})
    tracemalloc.start()
    try:
        with pytest.raises(OptsError, match="seed"):
            sweep(OPTS, {"optimizer": ["heavy"], "seed": [*range(20), "last"]})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 12 * len(data)


@pytest.mark.parametrize(
    ("name", "message"),
    [("notes.txt", "such as notes.txt"), ("sweep.json", "isn't the record"), (None, "single run")],
)
def test_a_folder_that_holds_no_sweep_is_refused_and_left_alone(name, message):
    write(f"sweep/{name}", "{}") if name else get_trainer(OPTS).run()
    before = files_in("sweep")
    with pytest.raises(RunFolderError, match=message):
        sweep(OPTS, fresh=True)
    assert files_in("sweep") == before


def test_the_default_folder_is_not_left_for_that_of_a_namesake():
    file = write("exp.json", json.dumps({**OPTS, "output": {}}))
    for folder in ("runs/exp", "runs/exp-sweep"):
        write(f"{folder}/notes.txt", "")
    with pytest.raises(RunFolderError, match="runs/exp holds no sweep"):
        sweep(file)


def test_a_stage_that_cannot_reach_its_trial_is_refused_by_name():
    lock = threading.Lock()
    stage = {"gen_optimizer_fun": lambda self, model: lock}
    registerModuleMap({"locked": stage, "local": {"gen_optimizer_fun": lambda self, model: None}})
    with pytest.raises(OptsError, match="the module 'locked' can't be sent"):
        sweep(OPTS, {"optimizer": ["locked"]})
    with pytest.raises(OptsError, match="can't import the module 'local' again"):
        sweep(OPTS, {"optimizer": ["local"], "distributed.num_cpus": [2]})


def test_a_script_without_a_guard_that_its_opts_name_is_refused(monkeypatch):
    script = types.ModuleType("__main__")
    script.__file__ = write("script.py", "def gen_optimizer_fun(self, model): ...")
    exec(Path("script.py").read_text(), vars(script))
    monkeypatch.setitem(sys.modules, "__main__", script)
    with pytest.raises(OptsError, match="each trial would run it again"):
        sweep(OPTS, {"optimizer": ["script.py"]})


def test_a_sweep_under_a_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(OptsError, match="without torchrun"):
        sweep(OPTS)


@pytest.mark.parametrize(
    ("needs", "jobs", "asked", "count", "threads"),
    [
        ([Needs()] * 12, None, "", 8, 1),
        ([Needs()] * 3, None, "", 3, 2),
        ([Needs()] * 12, 2, "", 2, 4),
        ([Needs()] * 12, None, "4", 2, 4),
        ([Needs(ranks=2)] * 12, 2, "", 2, 2),
        ([Needs(ranks=4), *[Needs()] * 11], None, "", 2, 1),
    ],
)
def test_eight_cores_are_divided(monkeypatch, needs, jobs, asked, count, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    places = Places.for_trials(needs, jobs)
    assert (places.count, places.threads(needs[0])) == (count, threads)


def test_the_visible_gpus_are_dealt_out(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")

    def dealt(needs, jobs):
        places = Places.for_trials([needs] * 9, jobs, gpu_count=4)
        return [places.environment(i, needs)["CUDA_VISIBLE_DEVICES"] for i in range(places.count)]

    assert dealt(Needs(2, 2), None) == ["4,5", "6,7"]
    assert dealt(Needs(1, 1), 6) == ["4", "5", "6", "7", "4", "5"]
