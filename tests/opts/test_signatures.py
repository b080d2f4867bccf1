import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pydantic
import pytest

from tests.engine.kit import assemble, ids, loss_is_w
from tests.opts.examples import child_yaml, probe, received, refusal, resolved, tiny, write_json
from tests.support import write
from trainer import get_trainer, registerModuleMap


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Shape:
    depth: int
    widths: list[int] = field(default_factory=lambda: [1])

    def __post_init__(self):
        if self.depth > 9:
            raise ValueError("depth is at most 9")


class Checked(pydantic.BaseModel):
    depth: int = pydantic.Field(le=9)
    widths: list[int] = [1]


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (float, "1", 1.0),
        (int, "1e3", 1000),
        (int, "010", 10),
        (bool, "no", False),
        (tuple[float, float], "[0.9, 1]", (0.9, 1.0)),
        (list[str], "[007, 1.10]", ["007", "1.10"]),
        (Iterable[int], "[1, 2]", [1, 2]),
        (dict[int, float], "{1: 2}", {1: 2.0}),
        (Literal["none", "batch"], "none", "none"),
        (int | None, "none", None),
        (str | int, "5", 5),
        (Size, "large", Size.LARGE),
        (Shape, "{depth: 2}", Shape(2)),
        ("NotImportedAtRunTime", "3", 3),
        (Path, "/a/../b", Path("/b")),
        (list[Path], "[/a]", [Path("/a")]),
        (str | Path, "s3://bucket/a", "s3://bucket/a"),
    ],
)
def test_a_value_arrives_as_annotated_also_when_read_back(annotation, text, value):
    def init_model(self, *, x: annotation):
        return x

    trainer = get_trainer(probe(init_model), [f"model.x={text}"])
    assert repr(trainer.init_model()) == repr(value)
    assert repr(received(write_json("run/opts.json", trainer.opts))) == repr(value)


def test_without_an_annotation_the_default_guides_the_reading():
    def init_model(self, *, bias=True, betas=(1, 2), size="auto", rate=0.1):
        return bias, betas, size, rate

    opts = probe(init_model)
    assert received(opts, "model.bias=no", "model.betas=[3,4]") == (False, (3, 4), "auto", 0.1)
    assert received(child_yaml("model: {model_name_py: {name: probe, size: 5}}"))[2] == 5
    assert "model_name_py.rate (command line): should be a" in refusal(opts, "model.rate=fast")
    assert "should be a number" in refusal(opts, "model.rate=nan")


def test_a_path_or_text_option_does_not_depend_on_what_exists():
    def init_model(self, *, root: str | Path, name_or_path: str | Path):
        return root, name_or_path

    opts = probe(init_model)
    opts["model"]["model_name_py"] = {"name": "probe", "root": "data", "name_or_path": "data"}
    file, expected = write_json("sub/exp.json", opts), (Path.cwd() / "sub/data", "data")
    assert received(file) == expected
    Path("sub/data").mkdir()
    assert received(file) == expected


def test_a_default_path_is_the_same_when_the_saved_opts_are_run():
    def init_model(self, *, cache: Path = Path("cache")):
        return cache

    opts = probe(init_model)
    saved = write_json("run/opts.json", resolved(opts))
    assert received(opts) == received(saved) == Path.cwd() / "cache"


def test_no_default_means_required_and_kwargs_take_the_rest():
    def init_model(self, *, width: int, **rest):
        return width, rest

    opts = probe(init_model)
    assert "needs the option 'width'" in refusal(opts)
    assert received(opts, "model.width=2", "model.other=[1]") == (2, {"other": [1]})


@pytest.mark.parametrize("record", [Shape, Checked])
@pytest.mark.parametrize("is_positional", [False, True])
def test_the_fields_of_a_typed_config_are_the_options(record, is_positional):
    def by_keyword(self, *, config: record):
        return config

    def by_position(self, config: record):
        return config

    opts = probe(by_position if is_positional else by_keyword)
    assert received(opts, "model.depth=2") == record(depth=2)
    assert "needs the option 'depth'" in refusal(opts)
    assert "Did you mean 'widths'" in refusal(opts, "model.depth=2", "model.width=2")
    assert " 9" in refusal(opts, "model.depth=10")


def test_an_option_called_name_goes_under_args():
    def init_model(self, *, name: str, size: int = 1):
        return name, size

    opts = probe(init_model)
    opts["model"]["model_name_py"] = {"name": "probe", "args": {"name": "a", "size": 2}}
    assert received(opts) == received(write_json("opts.json", resolved(opts))) == ("a", 2)
    assert received(opts, "model.args.name=b") == ("b", 2)


def test_each_function_of_a_stage_gets_its_own_options():
    def init_model(self, *, shared: int = 1, width: int = 2):
        return shared, width

    def export_model(self, *, shared: int, suffix: str = "x"):
        return shared, suffix

    registerModuleMap({"two": SimpleNamespace(init_model=init_model, export_model=export_model)})
    trainer = get_trainer(tiny(), ["model=two", "model.shared=5", "model.suffix=y"])
    assert (trainer.init_model(), trainer.export_model()) == ((5, 2), (5, "y"))


def test_two_defaults_for_one_option_are_refused():
    stage = {"init_model": lambda self, *, a=1: a, "export_model": lambda self, *, a=2: a}
    registerModuleMap({"two": stage})
    assert "two defaults" in refusal(tiny(), "model=two")


def test_an_enum_is_given_by_value_or_by_name():
    source = """
        import enum
        import torch
        class Weights(enum.Enum):
            LARGE = {"size": 9}
            DEFAULT = LARGE
            SMALL = "LARGE"
        def net(weights: Weights | None = None):
            return torch.nn.Linear(1, 9 if weights is Weights.LARGE else 1)
    """
    write("net.py", source)
    for text, outputs in (("DEFAULT", 9), ("SMALL", 1), ("LARGE", 1)):
        trainer = assemble(ids(1), loss_is_w, f"model.weights={text}", model="net.py:net")
        assert trainer.init_model().out_features == outputs
