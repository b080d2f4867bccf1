"""Chats, or prompts and completions, with targets for the answers and their end tokens only.

`path` is a file of JSON Lines with `messages`, or with `prompt` and `completion`; or it is the
folder or the name (owner/name) of a data set of the `datasets` library, whose `subset`,
`train_split` and `test_split` can be chosen. The test split is `test_path`, or a `test_fraction`
held out by seed, or the data set's own.

`tokenizer` is by default the model's, and `chat_template` the tokenizer's: give a Jinja template,
its file, or false to join prompts and completions as they are. A sample is cut after `max_length`
tokens (by default 2048, and never more than the model's positions). A batch is (ids, next ids),
padded at the end, with -100 where there is no target.
"""

import json
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from module_maps._hub import NameOrFolder
from module_maps._named_model import hub_name, load_tokenizer_of, tokenizer_name
from module_maps._writing import written_text
from module_maps.collators.padding import padding
from module_maps.inputs._chats.answers import Answers, tokenized
from module_maps.inputs._chats.formats import chat_format
from module_maps.inputs._chats.reading import Chat, has_split, pair, read_chats
from module_maps.inputs._holding_out import stratified_with_copies
from module_maps.inputs._other_data import scored_source
from module_maps.inputs._tokens import fitted_length, tokenizer_for
from trainer import BaseTrainer, DataError, OptsError, read_text

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

_log = logging.getLogger("modmap")


def _path_or_name(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    place = info.context["locate"](value) if info.context else Path(value)
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", value) and ".json" not in value.lower()
    return value if is_name and not place.exists() else Path(value)


def _path_or_template(value: Any) -> Any:
    return Path(value) if isinstance(value, str) and not re.search(r"\{[{%]", value) else value


_Source = Annotated[str | Path, BeforeValidator(_path_or_name)]
_Template = Annotated[str | Path, BeforeValidator(_path_or_template)]


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    path: _Source | None = None,
    test_path: _Source | None = None,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    subset: str | None = None,
    train_split: str = "train",
    test_split: str | None = None,
    tokenizer: NameOrFolder | None = None,
    chat_template: _Template | Literal[False] | None = None,
    max_length: Annotated[int, Field(ge=2)] | None = None,
) -> Answers | None:
    if path is None:
        raise DataError("sft_dataset needs the option path: add input.path=FILE")
    if test_path and test_fraction and self.other_data is None:
        raise OptsError("give input.test_path or input.test_fraction, not both")
    own_test = test_split or "test"
    if self.other_data:
        source = scored_source(self, path, test_path, "subset", "test_split")
        chats = read_chats(source, subset, own_test, train_split)
    elif split == "test" and test_path:
        source, chats = test_path, read_chats(test_path, subset, own_test, train_split)
    elif split == "train" or (split == "test" and test_fraction):
        source, chats = path, read_chats(path, subset, train_split)
        if test_fraction:
            chats = _held_out(chats, test_fraction, self.opts["seed"], split == "test")
    else:
        name = own_test if split == "test" else "validation"
        if not has_split(path, subset, name) and (name != test_split or Path(path).is_file()):
            return None
        source, chats = path, read_chats(path, subset, name)
    name = tokenizer_name(self, tokenizer)
    loaded = tokenizer_for(self, name)
    template = (
        self.data_spec["chat_template"] if self.other_data else _template(loaded, chat_template)
    )
    style = chat_format(loaded, template)
    spec = {
        "vocab_size": len(loaded),
        "context": fitted_length(self, "max_length", max_length, 2048, split == "train"),
        "tokenizer": hub_name(name),
        "chat_template": template,
        "end_token_id": loaded.convert_tokens_to_ids(style.end),
    }
    dataset = Answers(chats, style, spec, self.opts["seed"])
    return _reported(dataset, f"{Path(source).name}, {split}", len(chats))


def get_model_input_fun(self: BaseTrainer, dataset: Answers) -> dict[str, Any]:
    return dataset.spec


def gen_input_builder_fun(self: BaseTrainer, dataset: Any, is_train: bool) -> Callable[..., Any]:
    return padding


def continue_text(self: BaseTrainer, prompt: str, length: int, temperature: float) -> str:
    loaded = load_tokenizer_of(self)
    style = chat_format(loaded, self.data_spec["chat_template"])
    opening = next(tokenized([pair("the prompt", prompt, "")], style))[0]
    return style.reply_in(written_text(self, loaded, opening, length, temperature))


def _held_out(chats: list[Chat], fraction: float, seed: int, is_test: bool) -> list[Chat]:
    contents = [json.dumps(chat.messages, sort_keys=True, default=str) for chat in chats]
    is_held = stratified_with_copies(contents, None, fraction, seed, "test")
    if not is_held.any():
        raise DataError("input.test_fraction needs at least two samples that differ")
    return [chat for chat, held in zip(chats, is_held, strict=True) if held == is_test]


def _template(tokenizer: Any, option: str | Path | Literal[False] | None) -> str | None:
    if option is None:
        own = tokenizer.chat_template
        if isinstance(own, dict) and "default" not in own:
            raise OptsError(
                f"the tokenizer has the chat templates {', '.join(own)}, and no default: "
                "give one in input.chat_template"
            )
        return tokenizer.get_chat_template() if own else None
    if not isinstance(option, Path):
        return option or None
    try:
        template = read_text(option)
    except DataError as error:
        raise OptsError(
            f"input.chat_template is neither a Jinja template nor a UTF-8 file of one: {error}"
        ) from None
    if not template:
        raise OptsError(f"input.chat_template: {option} is empty")
    return template


def _reported(dataset: Answers, name: str, total: int) -> Answers:
    limit = dataset.spec["context"]
    report = (
        f"{name}: {len(dataset):,} of {total:,} samples, with {dataset.answer_tokens:,} answer "
        f"tokens. {dataset.cut + dataset.cut_away:,} cut at max_length {limit}"
    )
    if dataset.cut_away:
        report += f", {dataset.cut_away:,} of them left with no answer and dropped"
    if dataset.unanswered:
        report += f"; {dataset.unanswered:,} dropped for having no assistant message"
    if not len(dataset):
        raise DataError(f"nothing is left to train on or score. {report}.")
    _log.log(
        logging.WARNING if dataset.cut or len(dataset) < total else logging.INFO, "%s.", report
    )
    return dataset
