import itertools
from pathlib import Path

import pytest

from tests.opts.examples import probe, received, refusal, resolved, tiny


@pytest.mark.parametrize("text", ["007", "no", "1e3", "1.10", "true", "none", "[a", "[a, b]", ""])
def test_a_text_option_keeps_what_was_typed(text):
    def init_model(self, *, typed: str, untyped="x"):
        return typed, untyped

    overrides = f"model.typed={text}", f"model.untyped={text}"
    expected = ["a", "b"] if text == "[a, b]" else text
    assert received(probe(init_model), *overrides) == (text, expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("-3", -3),
        ("10_000", 10000),
        (".5", 0.5),
        ("True", True),
        ("null", None),
        ("007", "007"),
        ("no", "no"),
        ("a=b,c", "a=b,c"),
        ("[1e-4,'2',no]", [0.0001, "2", "no"]),
        ("{a: 1, b: [x]}", {"a": 1, "b": ["x"]}),
        ("{a:1,b:x}", {"a": 1, "b": "x"}),
    ],
)
def test_a_value_with_no_declared_type(text, value):
    assert repr(resolved(tiny(), f"user.x={text}").user.x) == repr(value)


@pytest.mark.parametrize("folder", ["runs/é 1/epoch=9,a", "007", "1.10", "[a]", "true"])
def test_the_run_folder_is_exactly_what_was_typed(folder):
    assert resolved(tiny(), f"output.folder={folder}").output.folder == str(Path.cwd() / folder)


@pytest.mark.parametrize("name", ["optimizer", "optimizer.name", "model.optimizer_py"])
def test_names_apply_before_options_in_any_order(name):
    opts = tiny(model={"optimizer_py": {"name": "sgd", "momentum": 0.9}})
    for overrides in itertools.permutations([f"{name}=adam", "optimizer.lr=0.25"]):
        optimizer = resolved(opts, *overrides).model.optimizer_py
        assert (optimizer.name, optimizer.lr, "momentum" in optimizer) == ("adam", 0.25, False)


def test_nested_names_apply_before_their_options():
    given = ["update.schedule.final=0.5", "update.schedule=cosine", "update=standard"]
    for overrides in itertools.permutations(given):
        schedule = resolved(tiny(), *overrides).model.parameter_update_py.schedule
        assert (schedule.name, schedule.final) == ("cosine", 0.5)


def test_every_short_name_reaches_its_stage():
    opts = resolved(
        {},
        *("input=synthetic", "model=convnet", "forward=supervised", "optimizer=adam"),
        *("update=standard", "rendezvous=env", "override=no_test", "output=summary"),
    )
    stages = opts.input | opts.model | opts.output
    assert {key: value.name for key, value in stages.items() if key.endswith("_py")} == {
        "input_name_py": "synthetic",
        "model_name_py": "convnet",
        "forward_pass_py": "supervised",
        "optimizer_py": "adam",
        "parameter_update_py": "standard",
        "rendezvous_py": "env",
        "additional_override_py": "no_test",
        "gen_output_py": "summary",
    }


def test_a_sections_own_keys_come_before_its_stages_options():
    def init_model(self, *, init_from: str = "mine"):
        return init_from

    opts = probe(init_model)
    assert received(opts, "model.init_from=/weights") == "mine"
    assert received(opts, "model.model_name_py.init_from=new") == "new"
    section = resolved(opts, "input.val=0.25", "input.train_size=4").input
    assert (section.val, section.input_name_py.train_size) == (0.25, 4)


def test_an_item_of_a_list_is_named_by_position():
    opts = tiny(output={"meters": ["accuracy", "accuracy"]})
    changed = resolved(opts, "output.meters.1.top_k=3", "model.hidden.0=9")
    assert [meter.top_k for meter in changed.output.meters] == [1, 3]
    assert changed.model.model_name_py.hidden == [9]
    assert "is a list of 2" in refusal(opts, "output.meters.2.top_k=3")


def test_the_last_of_two_overrides_wins():
    assert resolved(tiny(), "seed=1", "seed=2").seed == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "write key=value"),
        ("=3", "write key=value"),
        ("user..x=3", "write key=value"),
        ("+seed=3", "write key=value"),
        ("user={a: 1, a: 2}", "duplicate key a"),
        ("seed.x=1", "seed (command line): should be a valid integer"),
        ("lr=0.1", "lr (command line): unknown key"),
        ("num_epochs=2", "It belongs in epoch_iter"),
        ("output.foldr=x", "Did you mean 'folder'"),
        ("update.warmup=2", 'no "name"'),
        ("epoch_iter=3", "should be a mapping"),
    ],
)
def test_a_bad_override_is_refused(override, message):
    assert message in refusal(tiny(), override)
