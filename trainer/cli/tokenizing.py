"""The command that makes token shards."""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--tokenizer", required=True, metavar="NAME", help="A hub name or a folder.")
@click.option(
    "--to", required=True, metavar="FOLDER", type=click.Path(path_type=Path), help="A new folder."
)
@click.option("--field", default="text", show_default=True, help="The key of a JSON line's text.")
@click.option(
    "--shard-tokens",
    type=click.IntRange(1),
    default=10**8,
    show_default=True,
    help="The most tokens in a file.",
)
def tokenize(
    files: tuple[Path, ...], tokenizer: str, to: Path, field: str, shard_tokens: int
) -> None:
    """Turn text files and JSON Lines into a folder for the input token_shards.

    \b
    modmap tokenize corpus/*.txt more.jsonl --tokenizer openai-community/gpt2 --to tokens
    """
    from trainer.assembly.maps import getModule

    module: Any = getModule("token_shards")
    shards = module.make_shards(files, tokenizer, to, field, shard_tokens).shards
    print(f"{to}: {sum(shards.values()):,} tokens in {len(shards):,} shard(s)")
