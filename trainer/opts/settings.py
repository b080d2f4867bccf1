"""The sections of the opts. As for any component, their signatures are their schema."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool, with_config

from trainer.opts.tree import KeyPath

TRAINER_KEY = "_trainer_"

#: Where each stage is named, by its short name on the command line.
STAGE_PATHS: dict[str, tuple[str, str]] = {
    "input": ("input", "input_name_py"),
    "model": ("model", "model_name_py"),
    "forward": ("model", "forward_pass_py"),
    "optimizer": ("model", "optimizer_py"),
    "update": ("model", "parameter_update_py"),
    "rendezvous": ("model", "rendezvous_py"),
    "output": ("output", "gen_output_py"),
    "override": ("model", "additional_override_py"),
}
#: Where lists of components are named, by their kind.
LIST_PATHS: dict[str, KeyPath] = {
    "meter": ("output", "meters"),
    "algorithm": ("algorithms",),
    "callback": ("callbacks",),
}
REFERENCE_PATHS: tuple[KeyPath, ...] = (*STAGE_PATHS.values(), *LIST_PATHS.values())

DEFAULT_GLOBAL_BATCH_SIZE = 256

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class InputSettings:
    val: StrictBool | Annotated[float, Field(gt=0, lt=1)] | None = None
    num_workers: CountOrZero | None = None


@dataclass(frozen=True)
class ModelSettings:
    init_from: Path | None = None


def _one_if_null(epochs: Any) -> Any:
    return 1 if epochs is None else epochs  # As is natural to write beside `num_steps`.


@dataclass(frozen=True)
class EpochSettings:
    num_epochs: Annotated[Count, BeforeValidator(_one_if_null)] = 1
    num_steps: Count | None = None
    global_batch_size: Count | None = None
    batch_per_device: Count | None = None
    num_train_iteration_per_test: Count | None = None
    shuffle: bool = True
    drop_last: bool = False


@dataclass(frozen=True)
class DistributedSettings:
    num_shards: Count = 1
    shard_id: CountOrZero | None = None
    num_gpus: CountOrZero | None = None
    num_cpus: Count = 1
    strategy: Literal["ddp", "fsdp"] = "ddp"
    activation_checkpointing: bool = False
    max_restarts: CountOrZero = 0
    timeout_minutes: Annotated[float, Field(gt=0)] = 30


Rewrite = Literal[
    "channels_last",
    "pool_first",
    "first_convolution",
    "linear_by_rows",
    "attention_by_cudnn",
    "attention_by_products",
    "dropout_by_bits",
]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class SpeedPlan:
    """Which techniques a run may use. Each is still applied only where it is sound."""

    resident_data: bool = False
    fused_optimizer: bool = False
    channels_last: bool = False
    keep_freed_memory: bool = False
    num_workers: CountOrZero = 0
    #: Used only if a trial shows that they help.
    workers_to_try: CountOrZero = 0
    rewrites: tuple[Rewrite, ...] = ()
    compile: bool = False
    cuda_graph: bool = False

    @property
    def is_traced(self) -> bool:
        return bool(self.rewrites or self.compile or self.cuda_graph)


def _spell_out_off(speed: Any) -> Any:
    return "off" if speed is False else speed  # YAML reads a bare `off` as false.


@dataclass(frozen=True)
class RuntimeSettings:
    precision: Literal["fp32", "bf16", "fp16", "mixed"] = "fp32"
    speed: Annotated[Literal["auto", "off"] | SpeedPlan, BeforeValidator(_spell_out_off)] = "auto"


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Best:
    metric: str = "val_loss"
    mode: Literal["min", "max"] = "min"


def _not_empty(path: str) -> str:
    if not path:  # Not by min_length, which refuses a name that the locale couldn't decode.
        raise ValueError("should not be empty")
    return path


@dataclass(frozen=True)
class OutputSettings:
    folder: Annotated[str, AfterValidator(_not_empty)]
    best: Best | None = None
    log_every_steps: Count = 10
    checkpoint_every_steps: Count | None = None
    checkpoint_every_minutes: Annotated[float, Field(gt=0)] | None = 10
    keep_checkpoints: Count = 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every key of the opts that doesn't name a component, validated."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    input: InputSettings
    model: ModelSettings
    epoch_iter: EpochSettings
    distributed: DistributedSettings
    runtime: RuntimeSettings
    output: OutputSettings
    user: dict[str, Any] = field(default_factory=dict)


SECTIONS: dict[str, type] = {
    "input": InputSettings,
    "model": ModelSettings,
    "epoch_iter": EpochSettings,
    "distributed": DistributedSettings,
    "runtime": RuntimeSettings,
    "output": OutputSettings,
}


def section_keys(section: str) -> list[str]:
    """All the keys of a section, those that name components first."""
    named = [str(path[1]) for path in REFERENCE_PATHS if path[0] == section]
    return [*named, *SECTIONS[section].__annotations__]
