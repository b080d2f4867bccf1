"""`register_optimizer`, `get_optimizer` and their companions."""

import enum
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from tests.opts.examples import tiny, write_json
from tests.support import write
from trainer import (
    get_optimizer,
    get_registered_optimizers,
    get_trainer,
    load_run,
    register_builtin_optimizers,
    register_optimizer,
    registry,
)

FACTORY = """
    import torch
    from trainer import register_optimizer

    @register_optimizer("mine")
    def mine(model, config):
        section = config.optimizer
        assert section.optimizer_type == "mine"
        momentum = getattr(section, "momentum", 0)
        return torch.optim.SGD(model.parameters(), section.learning_rate, momentum)
"""


class Kind(enum.Enum):
    ADAMW = "adamw"
    SGD = 2


def config(optimizer_type, **options):
    return SimpleNamespace(optimizer=SimpleNamespace(optimizer_type=optimizer_type, **options))


def net():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


def test_a_factory_named_like_its_function_trains_from_an_opts_file():
    file = write_json("exp.json", tiny(module_maps=[write("map.py", FACTORY)]))
    for name in ("mine", "sgd"):
        options = [f"optimizer={name}", "optimizer.lr=1e-1", "optimizer.momentum=0.5"]
        get_trainer(file, [*options, f"output.folder={name}"]).run()
    mine, built_in = (load_run(name).model.state_dict() for name in ("mine", "sgd"))
    torch.testing.assert_close(mine, built_in)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs the option 'learning_rate'"),
        ({"lr": 1, "learning_rate": 2}, "one option"),
        ({"lr": 1, "momentun": 0.5}, "momentun.*Did you mean 'momentum'"),
    ],
)
def test_a_factorys_wrong_options_are_refused(options, message):
    model = {"optimizer_py": {"name": "mine", **options}}
    with pytest.raises(ValueError, match=message):
        get_trainer(tiny(module_maps=[write("map.py", FACTORY)], model=model)).run()


def test_a_factory_gets_the_callers_own_model_and_config():
    factory = register_optimizer("echo")(lambda model, config: (model, config))
    given = config("echo")
    assert get_optimizer("model", given) == ("model", given)
    assert get_registered_optimizers()["echo"] is factory is registry.get_optimizer("echo")
    with pytest.raises(ValueError, match="already registered"):
        register_optimizer("echo")(max)
    with pytest.raises(ValueError, match="preset"):
        get_optimizer("model", config("echo/fast"))
    with pytest.raises(ValueError, match=r"optimizer 'ecko'.*'echo'.*adamw"):
        get_optimizer("model", config("ecko"))


@pytest.mark.parametrize(
    "given",
    [
        config(Kind.ADAMW, learning_rate=0.5, betas=(0.1, 0.2), momentum=0.9, eps=None),
        OmegaConf.create(
            {"optimizer": {"optimizer_type": "adamw", "lr": "${r}", "betas": [0.1, 0.2]}, "r": 0.5}
        ),
    ],
)
def test_a_built_in_takes_its_options_from_the_config(given):
    made = get_optimizer(net(), given)
    assert type(made) is torch.optim.AdamW
    assert (made.defaults["lr"], made.defaults["betas"]) == (0.5, (0.1, 0.2))


def test_every_built_in_and_decorated_class_has_a_factory():
    registry.optimizer("rms")(torch.optim.RMSprop)
    register_builtin_optimizers()
    register_builtin_optimizers()
    factories = get_registered_optimizers()
    assert {"adam", "adamw", "sgd", "hybrid_muon_adamw", "rms"} <= factories.keys()
    for name, factory in factories.items():
        assert factory(net(), config(name, learning_rate=0.25)).param_groups[0]["lr"] == 0.25
    factories.clear()
    assert type(get_optimizer(net(), config(Kind.SGD))) is torch.optim.SGD
    with pytest.raises(ValueError, match="lr"):
        get_optimizer(net(), config("sgd", learning_rate="fast"))


def test_a_factory_may_wrap_the_built_in_that_it_shadows():
    built_in = get_registered_optimizers()["adamw"]
    register_optimizer("adamw")(lambda model, config: built_in(model[0], config))
    made = get_optimizer(net(), config("adamw", learning_rate=0.5))
    assert (len(made.param_groups[0]["params"]), made.defaults["lr"]) == (2, 0.5)
