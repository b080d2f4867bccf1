"""run.json: what a run folder knows of its run, besides the opts."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.opts.interpolate import escape, unescape
from trainer.store.files import write_json

FORMAT = 1
RECORD, OPTS, RESULT = "run.json", "opts.json", "result.json"


@dataclass
class Record:
    format: int = FORMAT
    data_spec: Any = None
    #: By split, and by the path of each of the user's source files.
    data_checksums: dict[str, str] = field(default_factory=dict)
    source_checksums: dict[str, str] = field(default_factory=dict)
    weights_checksum: str | None = None
    #: Where, when and how the run was started, each time.
    starts: list[dict[str, Any]] = field(default_factory=list)
    #: The launches that have used this folder, whose restarts must not move it aside.
    launches: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, asdict(self))


def read_record(folder: Path) -> Record:
    content = read_json(folder / RECORD)
    version = content.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise RunFolderError(
            f"{folder} has run folder format {version}, and this modmap reads formats up to "
            f"{FORMAT}. Upgrade modmap to open it."
        )
    if version != FORMAT or content.keys() != Record.__annotations__.keys():
        raise RunFolderError(f"{folder / RECORD} isn't the record of a modmap run")
    return Record(**content)


def read_opts(folder: Path) -> dict[str, Any]:
    return unescape(read_json(folder / OPTS))


def write_opts(folder: Path, opts: dict[str, Any]) -> None:
    write_json(folder / OPTS, escape(opts))


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise RunFolderError(f"can't read {file}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict):
        raise RunFolderError(f"{file} wasn't written by modmap")
    return content
