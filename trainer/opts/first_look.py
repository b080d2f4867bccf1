"""Refuses opts that can't be read or never end, without the seconds that importing torch takes."""

from collections.abc import Sequence

from trainer.errors import OptsError
from trainer.opts.interpolate import interpolate
from trainer.opts.limits import LimitError
from trainer.opts.load import OptsLike, load_config, load_opts
from trainer.opts.settings import TRAINER_KEY


def refuse_unreadable(opts: OptsLike, overrides: Sequence[str]) -> None:
    tree = load_config(opts, overrides)
    if tree.find((TRAINER_KEY,)) is not None:
        return  # Only its class says whether the overrides have short names.
    tree = load_opts(opts, overrides)
    try:
        interpolate(tree, tree, ())
    except LimitError:
        raise
    except OptsError:
        pass  # It may name a default or a preset's value, which assembly has yet to fill in.
