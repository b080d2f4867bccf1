"""Opts as people read them: flat, under the command line's short names, and without secrets."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from trainer.opts.settings import STAGE_PATHS

HIDDEN = "(hidden)"

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|cookie|webhook|(api|access)_?key"
    r"|((^|_)(pass|pwd|pat|auth|dsn|bearer|jwt|keys?)|tokens?)(_?\d+)?$"
)
#: Endings that name a part of a vocabulary or of a sample.
_HARMLESS_END = re.compile(
    r"(^|_)((bos|eos|pad|unk|sep|cls|mask|start|end|stop|special)_tokens?"
    r"|(input|output|label|target|text|image|feature|metric|sort)_keys?)$"
)
_SECRET_NUMBER_NAME = re.compile(r"secret|passw(or)?d")
_SECRET_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # A URL's user and password.
    r"|\b(hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|wandb_v1_)(?=[\w-]*[A-Z\d])[\w-]{20,}"
    r"|\b(AKIA|ASIA)[A-Z\d]{16}|(?<=Bearer )\S+"
)
_URL_QUERY = re.compile(r"(://[^\s?]{1,2000}\?)\S+")
_ASSIGNED = re.compile(r"(?i)((?:token|key|secret|password|pwd)=)[^\s;&]+")


class Secrets:
    """Those of one run's opts, known by their keys' names or by their form."""

    def __init__(self, opts: dict[str, Any]) -> None:
        # Interpolation or an error message may repeat one under a harmless name.
        found = {text for text in _secret_texts(opts, False) if len(text) >= 8}
        self._texts = sorted(found, key=len, reverse=True)

    def hidden(self, value: Any, key: str = "") -> Any:
        if _is_secret(key, value):
            return HIDDEN
        if isinstance(value, dict):
            return {name: self.hidden(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.hidden(item) for item in value]
        if not isinstance(value, str):
            return value
        for text in self._texts:
            value = value.replace(text, HIDDEN)
        value = _URL_QUERY.sub(rf"\1{HIDDEN}", _SECRET_TEXT.sub(HIDDEN, value))
        return _ASSIGNED.sub(rf"\1{HIDDEN}", value)


def _is_secret(key: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", key).lower()
    if type(value) in (int, float):
        return bool(_SECRET_NUMBER_NAME.search(words))
    return (
        bool(value)
        and value is not True
        and bool(_SECRET_NAME.search(_HARMLESS_END.sub("_", words)))
    )


def _secret_texts(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secret_texts(item, is_secret or _is_secret(key, item))
    elif isinstance(value, list):
        for item in value:
            yield from _secret_texts(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value


def flat_opts(opts: dict[str, Any]) -> dict[str, Any]:
    """A component's key holds its name: `optimizer` is "sgd", and `optimizer.lr` is 0.1."""
    rest = copy.deepcopy(opts)
    stages = {short: rest.get(top, {}).pop(key, None) for short, (top, key) in STAGE_PATHS.items()}
    others = dict(leaf for key, value in rest.items() for leaf in _flat(key, value))
    flat = {}
    for short, stage in stages.items():
        # An option may be named as a key of its section is, such as `input.val`.
        in_full = ".".join(map(str, STAGE_PATHS[short]))
        for key, value in _flat(short, stage):
            flat[key.replace(short, in_full, 1) if key in others else key] = value
    return flat | others


def _flat(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            is_own_name = name == "name" and key.partition(".")[0] != "user"
            yield from _flat(key if is_own_name else f"{key}.{name}", item)
    elif isinstance(value, list) and (names := _component_names(value)):
        yield key, names
        for place, item in enumerate(filter(None, value)):
            label = item["name"] if names.count(item["name"]) == 1 else place
            yield from _flat(f"{key}.{label}", {k: v for k, v in item.items() if k != "name"})
    else:
        yield key, value


def _component_names(items: list[Any]) -> list[str]:
    names = [item.get("name") if isinstance(item, dict) else None for item in filter(None, items)]
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else []


def shown(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return f"[{', '.join(value)}]"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
