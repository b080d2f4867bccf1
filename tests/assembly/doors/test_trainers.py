"""`_trainer_`, with a typed config."""

import copy
from dataclasses import dataclass, field

import pydantic
import pytest
from click.testing import CliRunner
from omegaconf import MISSING, OmegaConf

from tests.opts.examples import refusal, tiny
from tests.support import write
from trainer import TRAINER_KEY, BaseTrainer, Trainer, get_trainer, registry
from trainer.cli.main import main


@dataclass
class Inner:
    rate: float = 1.0
    label: str = MISSING


@dataclass
class Config:
    size: int
    model: Inner
    others: list[Inner] = field(default_factory=list)


class InnerModel(pydantic.BaseModel):
    rate: float = 1.0
    label: str


class Model(pydantic.BaseModel):
    size: int
    model: InnerModel


class Plain:
    def __init__(self, config: Config):
        self.config = config

    def run(self):
        return self.config


@dataclass
class Record:
    config: Config

    def run(self):
        return self.config


def of_model(*, config: Model):
    return Plain(config)


@pytest.fixture(autouse=True)
def trainers():
    for name, value in {"plain": Plain, "record": Record, "pydantic": of_model}.items():
        registry.trainer_module(name)(value)
    registry.trainer_module("args", args_cls=Config)(lambda config: Plain(config))


def opts(name, **changes):
    return {TRAINER_KEY: name, "size": 3, "model": {"rate": "${size}", "label": "a"}} | changes


@pytest.mark.parametrize("name", ["plain", "record", "pydantic", "args", f"{__name__}.Plain"])
def test_the_opts_are_promoted_and_left_unchanged(name):
    given = opts(name)
    frozen, before = OmegaConf.create(given), copy.deepcopy(given)
    OmegaConf.set_readonly(frozen, True)
    wanted = Model(size=3, model={"rate": 3, "label": "a"})
    for each in (given, frozen):
        trainer = get_trainer(each)
        assert isinstance(trainer, Trainer)
        assert trainer.run() == (wanted if name == "pydantic" else Config(3, Inner(3.0, "a")))
    assert given == before == OmegaConf.to_container(frozen)


def test_omegaconfs_resolvers_work(monkeypatch):
    monkeypatch.setenv("SIZE", "8")
    assert get_trainer(OmegaConf.create(opts("plain", size="${oc.env:SIZE}"))).run().size == 8


@pytest.mark.parametrize("name", ["plain", "pydantic"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sise": 1}, ["sise", "unknown key", "'size'"]),
        ({"model": {"label": "a", "rat": 1}}, ["model.rat", "unknown key"]),
        ({"size": "many", "model": {"label": "a"}}, ["size", "integer", "many"]),
        ({"size": 2.5}, ["size", "integer"]),
        ({"model": {"label": "???"}}, ["model.label", "???"]),
        ({"model": {}}, ["label"]),
        ({"size": "${nowhere}"}, ["nowhere"]),
    ],
)
def test_a_wrong_config_is_refused_by_name(name, changes, words):
    message = refusal(OmegaConf.create(opts(name, **changes)))
    assert [word for word in words if word not in message] == []


def test_null_is_a_value_under_the_name_of_a_section_too():
    @dataclass
    class Maybe:
        model: str | None = "default"

    registry.trainer_module("maybe", args_cls=Maybe)(lambda config: Plain(config))
    assert get_trainer({TRAINER_KEY: "maybe", "model": None}).run() == Maybe(None)
    assert get_trainer(tiny(user=None), ["user.x=1"]).opts["user"] == {"x": 1}


def test_a_missing_default_is_found_in_a_list():
    assert "others.0.label" in refusal(opts("plain", others=[{}]))


def wrong_type(config: int): ...
def no_run(config: Config): ...


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda: None, "just one parameter, config"),
        (lambda config, extra=1: None, "(config, extra=1)"),
        (lambda cfg: None, "(cfg)"),
        (lambda **config: None, "(**config)"),
        (lambda config: None, "annotation"),
        (wrong_type, "a dataclass or a pydantic model"),
        (no_run, "no run()"),
    ],
)
def test_a_wrong_signature_is_refused(value, message):
    registry.trainer_module("wrong")(value)
    assert message in refusal(opts("wrong"))


def test_an_unknown_trainer_is_refused():
    assert "Did you mean 'plain'" in refusal(opts("plian"))
    assert "no module 'absent'" in refusal(opts("absent.module.thing"))


def test_without_the_key_it_assembles_on_the_base():
    trainer = get_trainer(OmegaConf.create(tiny(), flags={"readonly": True}))
    assert isinstance(trainer, BaseTrainer) and isinstance(trainer, Trainer)
    assert TRAINER_KEY == "_trainer_" and not isinstance(object(), Trainer)


def test_the_commands_run_show_and_explain_a_registered_trainer():
    write(
        "mine.py",
        """
        from dataclasses import dataclass
        from types import SimpleNamespace
        from trainer import registry

        @dataclass
        class Args:
            optimizer: str
            size: int = 4

        @registry.trainer_module("doubler", args_cls=Args)
        def doubler(config):
            return SimpleNamespace(run=lambda: {config.optimizer: 2 * config.size})
        """,
    )
    write("exp.yaml", "module_maps: [mine.py]\n_trainer_: doubler\noptimizer: ???")

    def command(*arguments):
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return outcome.exit_code, " ".join(outcome.output.split())

    assert command("run", "exp.yaml", "optimizer=007", "size=21") == (0, "007 42")
    status, message = command("run", "exp.yaml")
    assert status == 2 and "optimizer" in message and "???" in message
    assert "size int 4" in command("show", "doubler", "--map", "mine.py")[1]
    assert 'optimizer "a" command line' in command("explain", "exp.yaml", "optimizer=a")[1]
