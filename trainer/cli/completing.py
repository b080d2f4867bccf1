"""What the shell offers on Tab. It imports no torch, so that it answers at once."""

import glob
from typing import Any, Literal, get_args, get_origin

import click
from click.shell_completion import CompletionItem

Offers = list[CompletionItem]


def paths(context: click.Context, parameter: click.Parameter, begun: str) -> Offers:
    return [CompletionItem(begun, type="file")]


def opts_files(context: click.Context, parameter: click.Parameter, begun: str) -> Offers:
    recipes = _beginning(begun, _names("recipe"))
    if not recipes:
        return paths(context, parameter, begun)
    # A shell offers files of its own accord only when it is given nothing else.
    return recipes + _beginning(begun, sorted(glob.glob(f"{begun}*")))


def modules(context: click.Context, parameter: click.Parameter, begun: str) -> Offers:
    return _beginning(begun, _names(None))


def kinds(context: click.Context, parameter: click.Parameter, begun: str) -> Offers:
    from trainer.assembly.catalogue import catalogue

    found = dict.fromkeys(listing.kind for listing in catalogue())
    if context.command.name == "new":
        del found["recipe"]
    return _beginning(begun, list(found))


def overrides(context: click.Context, parameter: click.Parameter, begun: str) -> Offers:
    values = _values_by_key()
    key, equals, _ = begun.partition("=")
    lead = f"{key}=" if equals else ""
    if key := key if equals else _key_before(context.params.get("overrides") or ()):
        offers = _beginning(begun, [lead + each for each in values.get(key, ())])
        return offers or paths(context, parameter, begun)
    offers = _beginning(begun, [f"{each}=" for each in values])
    # After a lone offer the shell would type a space.
    return [*offers, CompletionItem(f"{offers[0].value}VALUE")] if len(offers) == 1 else offers


def _key_before(words: tuple[str, ...]) -> str:
    """The key whose value is being typed, in bash, which makes three words of `key=value`."""
    before, last = ("", "", *words)[-2:]
    if last == "=":
        return before
    return last if "=" not in last and before != "=" else ""


def _values_by_key() -> dict[str, list[str]]:
    from trainer.assembly.catalogue import catalogue
    from trainer.opts.settings import LIST_PATHS, SECTIONS, STAGE_PATHS

    kinds_by_key = {kind: kind for kind in STAGE_PATHS}
    kinds_by_key |= {".".join(map(str, path)): kind for kind, path in LIST_PATHS.items()}
    listings = catalogue()  # Once: it parses every built-in's file.
    values = {
        key: [each.name for each in listings if each.kind == kind]
        for key, kind in kinds_by_key.items()
    }
    for section, record in SECTIONS.items():
        for key, annotation in record.__annotations__.items():
            values[f"{section}.{key}"] = _choices(annotation)
    return {**values, "seed": []}


def _choices(annotation: Any) -> list[str]:
    if annotation is bool:
        return ["true", "false"]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for each in get_args(annotation) for choice in _choices(each)]


def _names(kind: str | None) -> list[str]:
    from trainer.assembly.catalogue import catalogue

    return [listing.name for listing in catalogue(kind)]


def _beginning(begun: str, words: list[str]) -> Offers:
    return [CompletionItem(word) for word in dict.fromkeys(words) if word.startswith(begun)]
