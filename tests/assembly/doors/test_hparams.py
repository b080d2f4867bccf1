"""`AlgorithmHparams` and presets."""

import dataclasses
import runpy

import pytest
import yaml

from tests.opts.examples import refusal, tiny, write_json
from tests.support import ROOT, write
from trainer import (
    Algorithm,
    AlgorithmHparams,
    get_algorithm_registry,
    get_trainer,
    registry,
)

OWN = """
    from dataclasses import dataclass
    from trainer import Algorithm, AlgorithmHparams, registry

    @registry.algorithm("longer")
    @dataclass(frozen=True)
    class LongerHparams(AlgorithmHparams):
        steps: int = 1

        def __post_init__(self):
            if self.steps < 0:
                raise ValueError("steps can't be negative")

        def initialize_object(self):
            return Longer(self)

    class Longer(Algorithm):
        def on_length(self, trainer, steps):
            return steps + self.options.steps
"""


def test_every_built_in_loads_its_defaults_and_each_preset():
    for name, cls in get_algorithm_registry().items():
        assert issubclass(cls, AlgorithmHparams) and dataclasses.is_dataclass(cls)
        assert cls.load() == cls() and isinstance(cls().initialize_object(), Algorithm)
        for file in ROOT.glob(f"module_maps/algorithms/presets/{name}/*"):
            assert cls.load(file.stem) == cls(**yaml.safe_load(file.read_text()))


def test_load_multiple():
    known = get_algorithm_registry()
    assert AlgorithmHparams.load_multiple() == []
    assert AlgorithmHparams.load_multiple("mixup", "scale_schedule/0.5") == [
        known["mixup"](),
        known["scale_schedule"](ratio=0.5),
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mixpu", "algorithm 'mixpu'. Did you mean 'mixup'"),
        ("mixup/cifar11", "no preset 'cifar11'. Did you mean 'cifar10'"),
        ("mixup/", "no preset ''"),
        ("scale_schedule/-1", "positive number"),
        ("adamw", "unknown algorithm"),
    ],
)
def test_what_does_not_exist_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        AlgorithmHparams.load_multiple(name)


def test_a_users_own_has_presets_and_trains():
    write("lib/presets/longer/a/b.json", '{"steps": 3}')
    write("lib/presets/longer/typo.yaml", "stesp: 3")
    file = write_json("exp.json", tiny(module_maps=[write("lib/own.py", OWN)]))
    assert get_trainer(file, ["algorithms=[longer/a/b]"]).run()["step"] == 2 + 3
    cls = get_algorithm_registry()["longer"]
    assert [cls.load(), cls.load("a/b")] == [cls(1), cls(3)]
    assert AlgorithmHparams.load_multiple("longer/a/b") == [cls(3)]
    with pytest.raises(ValueError, match=r"stesp.*'steps'"):
        cls.load("typo")
    assert "can't be negative" in refusal(file, "algorithms=[{name: longer, steps: -1}]")


def test_a_class_that_was_never_registered_loads_its_defaults():
    cls = runpy.run_path(write("own.py", OWN.replace('@registry.algorithm("longer")', "")))
    assert cls["LongerHparams"].load().steps == 1
    with pytest.raises(ValueError, match="no preset 'big'"):
        cls["LongerHparams"].load("big")


def test_an_algorithm_registered_by_itself_gets_its_hparams():
    @registry.algorithm("bare")
    class Bare(Algorithm):
        def __init__(self, strength: float = 0.5):
            self.strength = strength

        def on_step(self, trainer): ...

    made = get_algorithm_registry()["bare"].load().initialize_object()
    assert type(made) is Bare and made.strength == 0.5
