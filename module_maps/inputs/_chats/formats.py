"""Writes a chat out as text, cut into prompts and answers by turns.

Few templates mark their answers. So an answer is found by writing the chat again with a
placeholder in its stead: what differs is the answer.
"""

import re
from datetime import datetime
from typing import Any

import jinja2

from module_maps.inputs._chats.reading import Chat, Message, pair
from trainer import DataError, OptsError

_PLACEHOLDER = "\ue000answer\ue001"
_STAND_IN = {"role": "assistant", "content": _PLACEHOLDER}
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
#: What a template gets for today's date, or tomorrow's resume would have other data.
_DATE = datetime(2025, 1, 1)


class PlainFormat:
    """A completion straight after its prompt."""

    template: str | None = None

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        #: The token that ends an answer.
        self.end: str = tokenizer.eos_token

    def pieces(self, chat: Chat) -> list[str]:
        """A prompt, an answer without its end token, what lies before the next answer, ..."""
        if not chat.is_pair:
            raise DataError(
                f"{chat.place}: messages need a chat template, and there is none. Set "
                "input.chat_template to a Jinja template or its file, or give "
                '"prompt" and "completion" as text.'
            )
        prompt, completion = (message["content"] for message in chat.messages)
        return [prompt, self._without_end(completion)]

    def reply_in(self, written: str) -> str:
        """What the model wrote, less the template's part of it."""
        return written

    def _without_end(self, answer: str) -> str:
        ended = answer.rstrip()
        return ended.removesuffix(self.end) if ended.endswith(self.end) else answer


class TemplateFormat(PlainFormat):
    def __init__(self, tokenizer: Any, template: str) -> None:
        super().__init__(tokenizer)
        self.template = template
        self._undated = self._undated_for_tools = _undated(template)
        # Of a tokenizer's named templates, the default one would leave the tools out.
        if isinstance(own := tokenizer.chat_template, dict) and own.get("default") == template:
            self._undated_for_tools = _undated(own.get("tool_use", template))
        probe = pair("input.chat_template", "Hello", _PLACEHOLDER)
        try:
            before, placeholder, after = self._render(probe, probe.messages).partition(_PLACEHOLDER)
            bare, asking = (self._render(probe, probe.messages[:1], asks) for asks in (False, True))
        except DataError as error:
            raise OptsError(str(error)) from None
        if not placeholder:
            raise OptsError("input.chat_template leaves out the content of the assistant's message")
        # The model writes whatever follows the generation prompt. Where the template has none, it
        # writes the space before its first word, which is part of that word's token.
        asked = asking if asking != bare and before.startswith(asking) else before.rstrip(" ")
        self._lead_in = before[len(asked) :]
        specials = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
        ends = [token for token in (*specials, self.end) if token in after]
        self.end = min(ends, key=lambda token: (after.index(token), -len(token)), default=self.end)
        self._lead_out = after.partition(self.end)[0] if ends else ""

    def pieces(self, chat: Chat) -> list[str]:
        messages = list(chat.messages)
        for at in chat.answers:
            messages[at] = {**messages[at], "content": self._without_end(messages[at]["content"])}
        whole, pieces, done = self._render(chat, messages), [], 0
        for at in chat.answers:
            marked = self._render(chat, [*messages[:at], _STAND_IN, *messages[at + 1 :]])
            before, placeholder, after = marked.partition(_PLACEHOLDER)
            before = before.removesuffix(self._lead_in)
            if after.startswith(self._lead_out + self.end):
                after = after[len(self._lead_out) :]
            start, stop = len(before), len(whole) - len(after)
            is_found = placeholder and whole.startswith(before) and whole.endswith(after)
            if not (is_found and done <= start <= stop):
                raise DataError(
                    f"{chat.place}: can't tell where the chat template puts message {at + 1}, "
                    "since the text around it depends on it. Set another input.chat_template."
                )
            pieces += [whole[done:start], whole[start:stop]]
            done = stop
        return pieces

    def reply_in(self, written: str) -> str:
        return written.removeprefix(self._lead_in).removesuffix(self._lead_out)

    def _render(self, chat: Chat, messages: list[Message], asks: bool = False) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=chat.tools,
                chat_template=self._undated_for_tools if chat.tools else self._undated,
                add_generation_prompt=asks,
                tokenize=False,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise DataError(f"{chat.place}: the chat template failed: {error}") from None


def chat_format(tokenizer: Any, template: str | None) -> PlainFormat:
    return TemplateFormat(tokenizer, template) if template else PlainFormat(tokenizer)


def _undated(template: str) -> str:
    return _TODAY.sub(lambda found: repr(_DATE.strftime(found[2])), template)
