"""What `modmap new` does: copies a working module of a kind, and says how to name it."""

from pathlib import Path

from trainer.assembly.catalogue import kind_named
from trainer.errors import OptsError
from trainer.opts.settings import STAGE_PATHS

_TEMPLATES = Path(__file__).parents[1] / "templates"
#: The overrides that name a component which is no stage.
_NAMED_BY = {
    "schedule": "update=standard update.schedule={}",
    "meter": "output.meters={}",
    "loss": "forward=supervised forward.loss={}",
    "collator": "input.collate={}",
    "algorithm": "algorithms={}",
    "callback": "callbacks={}",
}


def write_module(kind: str, name: str) -> tuple[Path, list[str]]:
    """The new file, and the overrides that put it in an experiment."""
    kind = kind_named(kind, [*STAGE_PATHS, *_NAMED_BY])
    file = Path(name if name.lower().endswith(".py") else f"{name}.py").expanduser()
    if name.endswith("/") or not file.stem.strip(". ") or file.name == ".py":
        raise OptsError(f"{name!r} is no name for a file")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as written:
            written.write((_TEMPLATES / f"{kind}.py").read_bytes())
    except OSError as error:
        raise OptsError(f"can't write {file}: {error.strerror}") from None
    return file, [each.format(file) for each in _NAMED_BY.get(kind, f"{kind}={{}}").split()]
