"""Reads chats from JSON Lines, or from a data set of the `datasets` library."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from module_maps._extras import import_extra
from module_maps.inputs._json_lines import JSON_LINES, read_json_lines
from trainer import DataError

Message = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
#: The names of the readers in `datasets`, by extension.
_READERS = {**dict.fromkeys(JSON_LINES, "json"), ".csv": "csv", ".parquet": "parquet"}


class Chat(NamedTuple):
    #: Its file and line, for messages.
    place: str
    messages: list[Message]
    #: The positions of the messages to train on.
    answers: list[int]
    #: Whether it was a prompt and a completion as plain text, which need no template.
    is_pair: bool = False
    tools: Any = None


def pair(place: str, prompt: str, completion: str) -> Chat:
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
    return Chat(place, messages, [1], is_pair=True)


def read_chats(source: str | Path, subset: str | None, *splits: str) -> list[Chat]:
    """A whole file, or the first of those splits that a data set has."""
    if _is_file(source):
        return _read_file(Path(source))
    loaded = _load_data_set(source, subset)
    for split in filter(loaded.__contains__, splits):
        rows = enumerate(loaded[split], 1)
        return [_chat(f"{source}, split {split}, row {number}", row) for number, row in rows]
    raise DataError(
        f"{source} has no split {splits[0]!r}, only {', '.join(loaded)}. "
        "Choose with input.train_split and input.test_split."
    )


def has_split(source: str | Path, subset: str | None, split: str) -> bool:
    return not _is_file(source) and split in _load_data_set(source, subset)


def _is_file(source: str | Path) -> bool:
    return isinstance(source, Path) and not source.is_dir()


def _read_file(path: Path) -> list[Chat]:
    chats = [_chat(f"{path}, line {line}", record) for line, record in read_json_lines(path)]
    if not chats:
        raise DataError(f"{path} is empty")
    return chats


def _load_data_set(source: str | Path, subset: str | None) -> dict[str, Any]:
    """Its splits, by name."""
    datasets = import_extra("datasets", "hf")
    is_saved = any(Path(source, name).is_file() for name in ("dataset_dict.json", "state.json"))
    try:
        if is_saved:
            loaded = datasets.load_from_disk(str(source))
        elif subset is None and (reader := _reader_of_skipped_files(Path(source))):
            loaded = datasets.load_dataset(reader, data_files=_files_by_split(Path(source), reader))
        else:
            loaded = datasets.load_dataset(str(source), subset)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        if Path(source).is_dir():
            for file in sorted(Path(source).rglob("*.[jJ][sS][oO][nN][lL]")):
                _read_file(file)  # For the line at fault, which `datasets` doesn't give.
            raise DataError(f"can't load the data set in {source}: {cause}") from None
        raise DataError(
            f"{source} is no file or folder, and can't be loaded as a data set's name: {cause}"
        ) from None
    return dict(loaded) if isinstance(loaded, dict) else {"train": loaded}


def _reader_of_skipped_files(folder: Path) -> str | None:
    """Given a folder, `datasets` silently leaves out a file whose extension has capitals."""
    suffixes = [file.suffix for file in folder.rglob("*") if file.suffix.lower() in _READERS]
    readers = [_READERS[each.lower()] for each in suffixes]
    # As in `datasets`, the commonest kind of file is the data. Of a tie, JSON Lines.
    reader = max(_READERS.values(), key=readers.count)
    is_skipped = any(_READERS[each.lower()] == reader for each in {*suffixes} - _READERS.keys())
    return reader if is_skipped else None


def _files_by_split(folder: Path, reader: str) -> dict[str, list[str]]:
    finding, base = import_extra("datasets.data_files", "hf"), str(folder.resolve())
    found = finding.DataFilesDict.from_patterns(finding.get_data_patterns(base), base)
    return {
        split: [file for file in files if _READERS.get(Path(file).suffix.lower()) == reader]
        for split, files in found.items()
    }


def _chat(place: str, record: dict[str, Any]) -> Chat:
    # A data set's rows have every column, with None where they lack one.
    fields = {key: value for key, value in record.items() if value is not None}
    prompt, completion = fields.get("prompt"), fields.get("completion")
    if "messages" in fields:
        given, rest = [], list(_messages(place, "messages", fields["messages"]))
    elif prompt is None or completion is None:
        raise DataError(
            f'{place}: needs "messages", or "prompt" and "completion"; '
            f"it has {', '.join(map(repr, fields)) or 'nothing'}"
        )
    elif isinstance(prompt, list) and isinstance(completion, list):
        given = list(_messages(place, "prompt", prompt))
        rest = list(_messages(place, "completion", completion))
    else:
        return pair(place, _text(place, "prompt", prompt), _text(place, "completion", completion))
    answers = [
        position
        for position, message in enumerate(rest, len(given))
        if message["role"] == "assistant" and message.get("weight") != 0
    ]
    return Chat(place, given + rest, answers, tools=fields.get("tools"))


def _messages(place: str, key: str, listed: Any) -> Iterator[Message]:
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise DataError(f'{place}: "{key}" must be a list of objects with "role" and "content"')
    for number, message in enumerate(listed, 1):
        role, content = str(message.get("role")).strip().lower(), message.get("content")
        if role not in _ROLES:
            has = f"the role {message['role']!r}" if "role" in message else 'no "role"'
            raise DataError(f"{place}: message {number} has {has}. Roles: {', '.join(_ROLES)}.")
        if content is None and message.get("tool_calls"):
            content = ""
        text = _text(f"{place}, message {number}", "content", content)
        yield {**message, "role": role, "content": text}


def _text(place: str, key: str, value: Any) -> str:
    if isinstance(value, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in value]
        if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts))
    if not isinstance(value, str):
        got = "is missing" if value is None else f"must be text in quotes; got {value!r:.40}"
        raise DataError(f'{place}: "{key}" {got}')
    return value
