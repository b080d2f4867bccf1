"""Which tokens of a chat are trained on."""

import logging
from pathlib import Path

import pytest
import transformers

from tests.language_models.kit import (
    CHATML,
    chat,
    samples,
    save_model,
    save_tokenizer,
    trained_text,
    trainer_for,
    write_lines,
)
from trainer import DataError, OptsError

TWO_TURNS = chat("the cat", "sat on", "a mat", "the cat")
EACH = "{%% for m in messages %%}%s{%% endfor %%}"
TEMPLATES = {
    "its own end token": (CHATML, "sat on<stop>|the cat<stop>|"),
    "no generation prompt": (
        EACH % "{{ m.role }}: {{ m.content }}{{ eos_token }}\n",
        " sat on</s>| the cat</s>|",
    ),
    "no end token": (EACH % "{{ m.role }}:\n{{ m.content }}\n\n", "sat on</s>|the cat</s>|"),
    "one end token for the chat": (
        EACH % "{{ m.role }}:\n{{ m.content }}\n" + "{{ eos_token }}",
        "sat on</s>|the cat\n</s>|",
    ),
    "text before the end token": (
        EACH % "[{{ m.role }}]{{ m.content }}[end]{{ eos_token }}",
        "sat on[end]</s>|the cat[end]</s>|",
    ),
    "a second end token at the end": (
        CHATML + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
        "sat on<stop>|the cat<stop>|",
    ),
    "thinking in the last turn only": (
        CHATML.replace(
            "{{ m.content }}",
            "{% if loop.last and m.role == 'assistant' %}(hm){% endif %}{{ m.content }}",
        ),
        "sat on<stop>|(hm)the cat<stop>|",
    ),
    "generation markers": (
        CHATML.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}"),
        "sat on<stop>|the cat<stop>|",
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_answer_and_its_end_token_are_trained_and_nothing_else(name):
    template, expected = TEMPLATES[name]
    tokenizer = save_tokenizer(template=template)
    write_lines([TWO_TURNS])
    [sample] = samples()
    assert trained_text(tokenizer, sample) == expected
    written = tokenizer.apply_chat_template(TWO_TURNS["messages"])["input_ids"]
    assert sample[0].tolist() == written[: len(sample[0])]


def test_a_real_template_that_marks_no_answers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert tokenizer.pad_token == tokenizer.eos_token
    record = chat("Say assistant", "assistant", "Again, é 😀", "Say assistant\n\n😀")
    write_lines([record])
    [sample] = samples(tokenizer=name)
    assert trained_text(tokenizer, sample) == "assistant<|im_end|>|Say assistant\n\n😀<|im_end|>|"
    written = tokenizer.apply_chat_template(record["messages"])["input_ids"]
    assert [*sample[0].tolist(), tokenizer.eos_token_id] == written[:-1]


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize(
    ("prompt", "completion"), [("the ca", "t sat"), ("a", "aaa"), ("a\n", "\n")]
)
def test_no_token_spans_the_end_of_the_prompt(kind, prompt, completion):
    tokenizer = save_tokenizer(kind=kind)
    asked = tokenizer(prompt)["input_ids"]
    assert tokenizer(prompt + completion)["input_ids"][: len(asked)] != asked
    write_lines([{"prompt": prompt, "completion": completion}])
    [(ids, targets)] = samples()
    assert ids[: len(asked)].tolist() == asked
    assert targets.tolist() == [-100] * (len(asked) - 1) + ids[len(asked) :].tolist() + [1]
    assert tokenizer.decode(ids, skip_special_tokens=True) == prompt + completion


@pytest.mark.parametrize(
    ("prompt", "template"), [("the", None), ("<s>the", None), ("the", "{{ bos_token }}" + CHATML)]
)
def test_the_opening_token_comes_once(prompt, template):
    save_tokenizer(kind="pieces", template=template)
    write_lines([{"prompt": prompt, "completion": " cat"}])
    ids = samples()[0][0].tolist()
    assert ids[0] == 0 and ids.count(0) == 1


def test_an_answer_that_brings_its_end_token_gets_no_second():
    tokenizer = save_tokenizer()
    write_lines([{"prompt": "the", "completion": end} for end in (" cat</s>", "</s>\n", "")])
    assert [trained_text(tokenizer, each) for each in samples()] == [" cat</s>|", "</s>|", "</s>|"]


def test_a_pair_goes_through_the_template_unless_that_is_switched_off():
    tokenizer = save_tokenizer(template=CHATML)
    write_lines([{"prompt": "the", "completion": " cat"}])
    assert tokenizer.decode(samples()[0][0]) == "<turn>user\nthe<stop>\n<turn>assistant\n cat"
    assert tokenizer.decode(samples("train", "input.chat_template=false")[0][0]) == "the cat"


def test_only_the_completion_of_listed_messages_and_no_answer_of_weight_0_is_trained():
    tokenizer = save_tokenizer(template=CHATML)
    messages = TWO_TURNS["messages"]
    muted = [messages[0], {**messages[1], "weight": 0}, *messages[2:]]
    write_lines([{"prompt": messages[:3], "completion": messages[3:]}, {"messages": muted}])
    assert [trained_text(tokenizer, each) for each in samples()] == ["the cat<stop>|"] * 2


def test_a_tool_call_is_an_answer_and_its_result_is_not():
    calls = "{{ m.content | trim }}{% for c in m.tool_calls %}call {{ c.name }}{% endfor %}"
    tokenizer = save_tokenizer(template=CHATML.replace("{{ m.content }}", calls))
    question, answer = chat("what", " yes\n")["messages"]
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "see"}]}
    write_lines([{"messages": [question, call, {"role": "tool", "content": "no"}, answer]}])
    assert trained_text(tokenizer, samples()[0]) == "call see<stop>|yes<stop>|"


def test_a_cut_answer_gets_no_end_token_and_what_was_cut_is_counted(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("modmap"), "propagate", True)
    tokenizer = save_tokenizer()
    lengths = [(2, 3), (2, 4), (5, 2), (6, 1)]
    write_lines({"prompt": " cat" * p, "completion": " dog" * c} for p, c in lengths)
    kept = samples(max_length=6)
    texts = [trained_text(tokenizer, each) for each in kept]
    assert texts == [" dog dog dog</s>|", " dog dog dog dog|", " dog|"]
    assert kept.sample_lengths.tolist() == [len(ids) for ids, _ in kept] == [5, 5, 5]
    assert "3 of 4 samples, with 9 answer tokens. 3 cut at max_length 6, 1 of them" in caplog.text
    with pytest.raises(DataError, match=r"nothing is left.* 4 cut at max_length 2"):
        samples(max_length=2)


@pytest.mark.parametrize("wanted", [None, 500])
def test_no_sample_is_longer_than_the_model_has_positions(wanted):
    save_model()
    write_lines([chat("the", " cat" * 300)])
    data = {"name": "sft_dataset", "path": "chats.jsonl", "max_length": wanted}
    trainer = trainer_for(data, model={"name": "hf", "model_name": "./model"})
    assert trainer.get_input_dataset("train").sample_lengths.tolist() == [95]


def test_messages_need_a_template_which_may_be_a_file():
    tokenizer = save_tokenizer()
    write_lines([TWO_TURNS])
    with pytest.raises(DataError, match=r"chats.jsonl, line 1: .* input.chat_template"):
        samples()
    Path("chat.jinja").write_text(CHATML, encoding="utf-8-sig", newline="\r\n")
    for given in ("chat.jinja", CHATML):
        [sample] = samples(chat_template=given)
        assert tokenizer.decode(sample[0]).startswith("<turn>user\nthe cat<stop>\n<turn>")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("chatml", "neither a Jinja template nor"),
        ("{% for m in messages %}", "the chat template failed"),
        (EACH % "{{ m.text }}", "leaves out the content"),
    ],
)
def test_a_bad_template_is_refused(template, message):
    save_tokenizer()
    write_lines([TWO_TURNS])
    with pytest.raises(OptsError, match=message):
        samples(chat_template=template)


def test_a_template_that_hides_where_an_answer_is_names_the_line():
    save_tokenizer(template=CHATML.replace("<turn>{{", "{{ m.content | length }}<turn>{{"))
    write_lines([TWO_TURNS])
    with pytest.raises(DataError, match="line 1: can't tell where"):
        samples()


def test_a_template_that_tells_the_date_gives_the_same_data_every_day():
    tokenizer = save_tokenizer(template="{{ strftime_now('%d %b %Y') }}" + CHATML)
    write_lines([TWO_TURNS])
    assert tokenizer.decode(samples()[0][0]).startswith("01 Jan 2025<turn>")


def test_a_chat_with_tools_gets_the_tokenizers_template_for_tools():
    listing = "{% for tool in tools %}{{ tool.name }}\n{% endfor %}"
    tokenizer = save_tokenizer(template={"default": CHATML, "tool_use": listing + CHATML})
    records = [TWO_TURNS, TWO_TURNS | {"tools": [{"name": "dog"}]}]
    write_lines(records)
    for record, sample in zip(records, samples(), strict=True):
        written = tokenizer.apply_chat_template(record["messages"], record.get("tools"))
        assert sample[0].tolist() == written["input_ids"][: len(sample[0])]
        assert trained_text(tokenizer, sample) == "sat on<stop>|the cat<stop>|"
    save_tokenizer("other", template={"rag": CHATML})
    with pytest.raises(OptsError, match="rag, and no default"):
        samples(tokenizer="./other")
