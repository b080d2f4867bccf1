"""The grid: its values, its size, and the name of each of its trials."""

import hashlib
import itertools
import json
import math
import re
import reprlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.errors import OptsError
from trainer.opts.command_line import KEY, expand_short_name, parse_value
from trainer.opts.limits import Tally
from trainer.opts.tree import Node, Source

MAX_TRIALS = 10_000

Grid = dict[str, list[Node]]

#: A quote counts only where a value begins, so that an apostrophe is just text.
_QUOTED_OR_MARK = re.compile(r"""(?<![^\s,\[{:])(?:"(?:\\.|[^"\\])*"|'[^']*')|[][{},]""")
_UNSAFE = re.compile(r"[^A-Za-z0-9_.+-]+")
_LONGEST_VALUE, _LONGEST_NAME, _MOST_FACTORS_SHOWN = 40, 160, 8
_SET_BY_THE_SWEEP = {("output", "folder"), ("extends",)}


def parse_grid(arguments: Sequence[str], seeds: int = 1) -> Grid:
    """From `KEY=A,B` texts. A comma inside brackets, braces or quotes belongs to its value."""
    source, texts = replace(Source.command_line(), label="grid"), dict[str, list[str]]()
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not equals:
            raise OptsError(f"--grid {argument}: write KEY=A,B, with no space around the commas")
        if key in texts:
            raise OptsError(f"--grid {key} is given twice: list all its values in one")
        texts[key] = list(_split(text, key))
    _check_size(texts, seeds)
    return _as_nodes({key: _parsed_values(key, texts[key], source) for key in texts})


def _split(text: str, key: str) -> Iterator[str]:
    depth = start = 0
    for match in _QUOTED_OR_MARK.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if match[0] == "," and not depth:
            yield text[start : match.start()]
            start = match.end()
    if depth:
        raise OptsError(
            f"--grid {key}: the brackets of {text} don't match. "
            "Put the whole KEY=A,B in quotes, so that the shell leaves it alone."
        )
    yield text[start:]


def _parsed_values(key: str, texts: list[str], source: Source) -> Iterator[Node]:
    for text in map(str.strip, texts):
        if not text:
            raise OptsError(f'--grid {key}: a value is missing. For none, write null or "".')
        quoted = parse_value(f"[{text}]", source).children() if text[0] in "\"'" else []
        yield quoted[0][1] if quoted else parse_value(text, source)


def checked_grid(grid: Mapping[str, Any], seeds: int | Sequence[int]) -> Grid:
    """`grid` with its values as nodes. The size is checked first, whatever it is."""
    _check_size(grid, seeds)
    if "seed" in grid and (type(seeds) is not int or seeds > 1):
        raise OptsError("give the seeds either in the grid or as seeds, not both")
    nodes = _as_nodes(grid if isinstance(seeds, int) else {**grid, "seed": seeds})
    if problems := list(_problems(nodes)):
        raise OptsError(*problems)
    return nodes


def _check_size(grid: Mapping[str, Any], seeds: int | Sequence[int]) -> None:
    """Reads no value."""
    if not isinstance(grid, Mapping):
        example = '{"seed": [0, 1]}'
        raise OptsError(f"the grid is a dict of lists, such as {example}, not {reprlib.repr(grid)}")
    counts = {key: _count(values) for key, values in grid.items()}
    problems = [
        f"grid {key}: should be a list of one value or more; got {reprlib.repr(grid[key])}"
        for key in grid
        if not counts[key]
    ]
    repeats = min(seeds, sys.maxsize) if type(seeds) is int else _count(seeds)
    if repeats < 1:
        problems.append(f"seeds should be a count from 1, or a list; got {reprlib.repr(seeds)}")
    if problems:
        raise OptsError(*problems)
    if math.prod(counts.values()) * repeats > MAX_TRIALS:
        named = [(repeats, "seeds"), *((count, f"of {key}") for key, count in counts.items())]
        factors = [f"{'over ' * (n == sys.maxsize)}{n:,} {what}" for n, what in named if n > 1]
        shown = factors[:_MOST_FACTORS_SHOWN] + ["more"] * (len(factors) > _MOST_FACTORS_SHOWN)
        raise OptsError(
            f"a sweep has at most {MAX_TRIALS:,} trials, and this one has {' x '.join(shown)}. "
            "Split it into several."
        )


def _count(values: Any) -> int:
    is_list = isinstance(values, Sequence) and not isinstance(values, str | bytes)
    try:
        return len(values) if is_list or getattr(values, "shape", None) else 0
    except OverflowError:  # A range can be longer than `len` can say.
        return sys.maxsize


def _as_nodes(grid: Mapping[str, Iterable[Any]]) -> Grid:
    """All the values together are held to the limits of opts."""
    source, tally = Source("grid", Path.cwd()), Tally()

    def as_node(value: Any, path: tuple[str, int]) -> Node:
        if not isinstance(value, Node):
            return Node.of(value, source, path, tally)
        value.measure(tally, path)
        return value

    return {
        str(key): [as_node(value, (str(key), place)) for place, value in enumerate(values)]
        for key, values in grid.items()
    }


def _problems(grid: Grid) -> Iterator[str]:
    first_keys: dict[tuple[str, ...], str] = {}
    for key, values in grid.items():
        path = expand_short_name(key)
        if not KEY.fullmatch(key):
            yield f"grid: {key!r} is not a key of the opts"
        elif path in _SET_BY_THE_SWEEP:
            yield f"grid {key}: is the same for the whole sweep, and can't be in its grid"
        elif first_keys.setdefault(path, key) != key:
            yield f"grid {key}: is the same key as {first_keys[path]}"
        counts = Counter(map(_spelt, values))
        yield from (f"grid {key}: has {text} twice" for text in counts if counts[text] > 1)


def combinations(grid: Grid) -> Iterator[dict[str, Node]]:
    """Seed by seed, so that a sweep that is cut short has tried as much of its grid as it could."""
    keys = sorted(grid, key=lambda key: key != "seed")
    for values in itertools.product(*(grid[key] for key in keys)):
        yield dict(zip(keys, values, strict=True))


def trial_name(values: Mapping[str, Node]) -> str:
    """It depends on the trial's own values alone, so it outlasts any change to the grid."""
    parts = {key: f"{_safe(key)}={_safe(_spelt(values[key]))}" for key in sorted(values)}
    seed = parts.pop("seed")
    name = ",".join(parts.values())
    if len(name) > _LONGEST_NAME:
        name = _marked(name[:_LONGEST_NAME], name)
    return f"{name},{seed}" if name else seed


def _spelt(node: Node) -> str:
    value = node.plain()
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _safe(text: str) -> str:
    if not _UNSAFE.search(text) and 0 < len(text) <= _LONGEST_VALUE:
        return text
    kept = _UNSAFE.sub("-", text)[-_LONGEST_VALUE:].strip("-")
    return _marked(kept or ("text" if text.strip("[]{}") else "empty"), text)


def _marked(shortened: str, whole: str) -> str:
    """Two texts that are shortened alike still get two names."""
    return f"{shortened}-{hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:6]}"
