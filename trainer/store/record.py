"""run.json: what a run folder knows of its run."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.opts.interpolate import escape
from trainer.store.files import digest, write_json

FORMAT = 1
RECORD, OPTS, RESULT, SPEED = "run.json", "opts.json", "result.json", "speed.json"

_log = logging.getLogger("modmap")


@dataclass
class Record:
    format: int = FORMAT
    #: opts.json is a copy of these for the user, who may edit it and run it.
    opts: dict[str, Any] = field(default_factory=dict)
    #: The callbacks among them that only watch, and so may be changed.
    watching_callbacks: list[str] = field(default_factory=list)
    data_spec: Any = None
    #: By split, and by the path of each of the user's source files.
    data_checksums: dict[str, str] = field(default_factory=dict)
    source_checksums: dict[str, str] = field(default_factory=dict)
    weights_checksum: str | None = None
    result: dict[str, Any] | None = None
    #: Where, when and how the run was started, each time.
    starts: list[dict[str, Any]] = field(default_factory=list)
    #: The launches that have used this folder, whose restarts must not move it aside.
    launches: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        content = asdict(self)
        write_json(folder / RECORD, {**content, "checksum": digest(content)})


def read_record(folder: Path) -> Record:
    content = read_json(folder / RECORD)
    version, expected = content.get("format"), content.pop("checksum", None)
    if isinstance(version, int) and version > FORMAT:
        raise RunFolderError(
            f"{folder} has run folder format {version}, and this modmap reads formats up to "
            f"{FORMAT}. Upgrade modmap to open it."
        )
    if version != FORMAT or content.keys() != Record.__annotations__.keys():
        raise RunFolderError(f"{folder / RECORD} isn't the record of a modmap run")
    if expected != digest(content):
        raise RunFolderError(f"{folder / RECORD} is damaged: it doesn't match its checksum")
    return Record(**content)


def read_result(folder: Path) -> dict[str, Any] | None:
    """None for an unfinished run."""
    if not (folder / RESULT).exists():
        return None
    result = read_record(folder).result
    with suppress(RunFolderError):
        if read_json(folder / RESULT) == result:
            return result
    _log.warning("%s isn't what the run wrote, so the copy in %s is used.", folder / RESULT, RECORD)
    return result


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
