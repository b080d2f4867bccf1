"""Loads from the Hugging Face hub or from a folder: quietly, and with short errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from module_maps._extras import import_extra
from trainer import DataError, ModmapError

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def _located(name: str, info: ValidationInfo) -> str:
    folder = info.context["locate"](name) if info.context else Path(name).absolute()
    return name if _HUB_NAME.fullmatch(name) and not folder.is_dir() else str(folder)


#: An option that is a hub name, or a folder. A folder is made absolute, as a `Path` option is.
NameOrFolder = Annotated[str, Field(min_length=1), AfterValidator(_located)]


def load_config(name: str, revision: str | None = None) -> Any:
    if os.path.isabs(name) and os.path.isdir(name) and not Path(name, "config.json").exists():
        cure = "Name a folder that save_pretrained wrote."
        if Path(name, "adapter_config.json").exists():
            cure = "It is an adapter: name its base, and its run in model.init_from."
        elif Path(name, "opts.json").exists():
            cure = "It is a run: name it in model.init_from, or name what modmap export writes."
        raise DataError(f"can't load the model: {name} has no config.json. {cure}")
    return load("AutoConfig", name, revision, "model")


def load(auto_class: str, name: str, revision: str | None, what: str, **options: Any) -> Any:
    """`from_pretrained` of the class in transformers that is called `auto_class`."""
    transformers = import_extra("transformers", "hf")
    with hub_errors(name, revision, what), quietly():
        # Left unsaid, transformers would stop to ask whether it may run the repository's code.
        return getattr(transformers, auto_class).from_pretrained(
            name, revision=revision, trust_remote_code=False, **options
        )


def commit_of(name: str, revision: str | None) -> str | None:
    """The commit that `revision` stands for at the moment; None for a folder."""
    if os.path.isabs(name):
        return None
    with hub_errors(name, revision, "model"):
        hub = import_extra("transformers.utils.hub", "hf")
        return hub.extract_commit_hash(
            hub.cached_file(name, "config.json", revision=revision), None
        )


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' load reports and progress bars. A download's bar stays."""
    logging = import_extra("transformers.utils.logging", "hf")
    level = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


@contextmanager
def hub_errors(name: str, revision: str | None, what: str) -> Iterator[None]:
    if os.path.isabs(name) and not os.path.isdir(name):
        problem = "is a file: name its folder" if os.path.exists(name) else "doesn't exist"
        raise DataError(f"can't load the {what}: {name} {problem}")
    if not os.path.isabs(name) and os.path.isdir(name):
        raise DataError(
            f"{name} is taken for a hub name, since there is no such folder beside the opts file, "
            f"but transformers would load {os.path.abspath(name)}. Give that path, or work in "
            "another directory."
        )
    try:
        yield
    except (ModmapError, MemoryError):
        raise
    except Exception as error:  # safetensors and tokenizers raise nothing narrower.
        raise DataError(f"can't load the {what} {name}: {_reason(error, revision)}") from None


def _reason(error: BaseException, revision: str | None) -> str:
    errors = import_extra("huggingface_hub.errors", "hf")
    reasons = {
        errors.GatedRepoError: "it is gated. Accept its terms on the hub, and run: hf auth login",
        errors.RevisionNotFoundError: f"it has no revision {revision!r}",
        errors.RepositoryNotFoundError: (
            "there is no such folder, and the hub has no such name. For a private one, run: "
            "hf auth login"
        ),
        errors.LocalEntryNotFoundError: (
            "there is no such folder, it isn't in the cache, and the hub didn't give it. Check "
            f"the name{' and revision' if revision else ''}, the network and HF_HUB_OFFLINE."
        ),
    }
    cause: BaseException | None = error
    while cause is not None:
        for kind, reason in reasons.items():
            if isinstance(cause, kind):
                return reason
        cause = cause.__cause__
    if "trust_remote_code" in str(error):
        return "it needs code from its repository, which isn't run. Build it in a model module."
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
