"""Opts that would never end, each read in a process that has little memory and little time."""

import gc
import multiprocessing
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from tests.opts.examples import child_yaml, refusal, resolved, tiny, write_json
from tests.support import modmap, write

SPARE_BYTES, CPU_SECONDS = 200 << 20, 1
DEEP, MANY, LONG = "at most 32 deep", "at most 100,000 keys", "at most 2,000,000 characters"


def capped_refusal(opts, *overrides):
    def refuse():
        gc.freeze()  # A collection would copy every page of the parent's.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        Path("refusal").write_text(refusal(opts, *overrides), encoding="utf-8")

    resolved(tiny(), "user.a=${seed}")  # So that no import counts against the limits.
    process = multiprocessing.get_context("fork").Process(target=refuse)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    return Path("refusal").read_text(encoding="utf-8")


def doubling(first, pair, count=40):
    """Values that each repeat the one before, with the largest first."""
    return {f"k{i}": pair(f"k{i - 1}") if i else first for i in reversed(range(count))}


def doubled_list():
    value = []
    for _ in range(28):
        value = [value, value]
    return value


def own_container():
    user = {}
    user["again"] = [user, user]
    return user


def aliases(form, first="[x, x]", count=26):
    items = [f"k0: &k0 {first}", *(f"k{i + 1}: &k{i + 1} {form}" for i in range(count))]
    return "{" + ", ".join(item.replace("*", f"*k{i - 1}") for i, item in enumerate(items)) + "}"


def diamonds():
    for level in range(40):
        for side in "ab":
            write_json(f"{side}{level}.json", {"extends": [f"{s}{level + 1}.json" for s in "ab"]})
    write_json("a40.json", {}), write_json("b40.json", {})
    return "a0.json"


def chain(length):
    for number in range(length):
        write_json(f"{number}.json", {"extends": f"{number + 1}.json"})
    write_json(f"{length}.json", tiny())
    return "0.json"


def large_parents():
    return {"extends": [write_json(f"{i}.json", {"user": "x" * 900_000}) for i in range(4)]}


def pipe(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(name)
    return name


def link_to_zeros():
    Path("zeros.json").symlink_to("/dev/zero")
    return "zeros.json"


def sparse_file():
    os.truncate(write("huge.yaml", ""), 1 << 32)
    return "huge.yaml"


def with_schedule(preset, **presets):
    """A schedule whose two options are schedules."""
    write(
        "both.py",
        """
        from trainer import reference
        def both(progress, *, a=reference("schedule"), b=reference("schedule")): pass
        def loop(progress, *, a=reference("schedule", __file__ + ":loop")): pass
        """,
    )
    for name, inner in presets.items():
        write_json(f"presets/both/{name}.json", dict.fromkeys("ab", f"../../both.py:both/{inner}"))
    write_json("presets/both/p20.json", {})
    update = {"name": "standard", "schedule": f"both.py:{preset}"}
    return tiny(model={"parameter_update_py": update})


FILES = {
    "a huge file": (sparse_file, "huge.yaml: an opts file is at most 1 MiB"),
    "a pipe": (lambda: pipe("exp.json"), "exp.json is a pipe"),
    "a device": (link_to_zeros, "zeros.json is a pipe, a device"),
    "a preset that is a pipe": (
        lambda: pipe("presets/both/p.yaml") and with_schedule("both/p"),
        "p.yaml is a pipe",
    ),
    "deep JSON": (lambda: write("a.json", '{"a":' * 40 + "1" + "}" * 40), DEEP),
    "deeper JSON": (lambda: write("a.json", "[" * 10**6), DEEP),
    "deep YAML": (lambda: write("a.yaml", "[" * 10**6), f"a.yaml, line 1: opts are nested {DEEP}"),
    "deep YAML blocks": (lambda: write("a.yaml", "- " * 400_000), DEEP),
    "wide JSON": (lambda: write_json("a.json", {"user": [0] * 300_000}), MANY),
    "wide YAML": (lambda: write("a.yaml", "user:\n" + "- 0\n" * 250_000), MANY),
    "aliases": (lambda: child_yaml(f"user: {aliases('[*, *]')}"), f"line 2: opts hold {MANY}"),
    "merge keys": (lambda: child_yaml(f"user: {aliases('{<<: [*, *]}', '{a: 1}')}"), MANY),
    "nesting aliases": (lambda: child_yaml(f"user: {aliases('[[[[*]]]]', count=150)}"), DEEP),
    "aliases of text": (lambda: child_yaml(f"user: [&a {'x' * 500_000}{', *a' * 9000}]"), LONG),
    "an alias of itself": (lambda: child_yaml("user: &a {x: *a}"), "line 2: the alias *a is in"),
    "a file that extends itself": (lambda: write("a.yaml", "extends: a.yaml"), "a.yaml -> a.yaml"),
    "a chain of parents": (lambda: chain(101), "at most 100 files"),
    "many parents": (lambda: {"extends": ["quickstart"] * 50_000}, "at most 100 files"),
    "diamonds": (diamonds, "at most 100 files"),
    "large parents": (large_parents, LONG),
    "a preset of itself": (lambda: with_schedule("both/p", p="p"), "leads to itself"),
    "a default of itself": (lambda: with_schedule("loop"), "leads to itself"),
    "doubling presets": (
        lambda: with_schedule("both/p0", **{f"p{i}": f"p{i + 1}" for i in range(20)}),
        "at most 250 components",
    ),
    "a list for opts": (doubled_list, "opts are a dict"),
}

USER_SECTIONS = {
    "a dict in itself": (own_container(), "may contain itself"),
    "shared lists": ({"a": doubled_list()}, MANY),
    "a range": ({"a": range(10**12)}, MANY),
    "an array": ({"a": np.broadcast_to(0, 10**12)}, MANY),
    "a config in itself": (OmegaConf.create({"a": {"x": "${b}"}, "b": {"x": "${a}"}}), DEEP),
    "doubling text": (doubling("x" * 99, lambda k: f"${{user.{k}}}" * 2, 30), LONG),
    "doubling lists": (doubling([0] * 9999, lambda k: [f"${{..{k}}}"] * 2, 25), MANY),
    "doubling by a resolver": (doubling("x" * 99, lambda k: f"${{oc.select:.{k}}}" * 2, 25), LONG),
    "doubling by computed keys": (
        {"u": "user"} | doubling("x" * 99, lambda k: f"${{${{.u}}.{k}}}" * 2, 25),
        LONG,
    ),
    "one text many times": ({"a": "x" * 10**6, "b": "${.a}" * 100}, LONG),
    "many interpolations": ({"a": ["${seed}"] * 2000}, "at most 1,000 interpolations"),
    "a long interpolation": ({"a": "\\" * 10**6 + "${seed}"}, "at most 20,000 characters"),
    "nested interpolations": ({"a": "${" * 999 + "seed" + "}" * 999}, "100 in one value"),
    "nested arguments": ({"a": "${oc.env:A," + "[" * 9000 + "]" * 9000 + "}"}, DEEP),
    "a chain of interpolations": (doubling(0, lambda k: f"${{.{k}}}", 900), DEEP),
    "an interpolation of its parent": ({"a": ["${user}"] * 2}, "user.a.0 -> user.a.0"),
    "two mappings in each other": ({"a": {"x": "${..b}"}, "b": {"x": "${..a}"}}, "need each other"),
    "a cycle through a resolver": ({"a": "${oc.select:user.a,1}"}, "user.a -> user.a"),
}

OVERRIDES = {
    "a deep key": ("user" + ".a" * 50_000 + "=1", DEEP),
    "a deep value": ("user.a=" + "[" * 100_000, DEEP),
    "aliases": (f"user={aliases('[*, *]')}", MANY),
    "an alias of itself": ("user={x: &a [*a]}", "*a is in"),
    "an interpolation of itself": ("seed=${seed}", "seed -> seed"),
    "a long number": ("seed=" + "1" * 5000, "seed (command line): "),
}


@pytest.mark.parametrize("case", FILES)
def test_runaway_files_are_refused(case):
    make, message = FILES[case]
    assert message in capped_refusal(make())


@pytest.mark.parametrize("case", USER_SECTIONS)
def test_runaway_values_are_refused(case):
    user, message = USER_SECTIONS[case]
    assert message in capped_refusal(tiny(user=user))


@pytest.mark.parametrize("case", OVERRIDES)
def test_runaway_overrides_are_refused(case):
    override, message = OVERRIDES[case]
    assert message in capped_refusal(tiny(), override)


@pytest.mark.parametrize(
    "user",
    [aliases("[*, *]"), doubling("x" * 99, "${{.{0}}}${{.{0}}}".format, 30)],
    ids=["aliases", "interpolations"],
)
def test_the_command_refuses_them_without_waiting_for_torch(user):
    write("broken/torch.py", "raise SystemExit('torch was imported')")
    environment = os.environ | {"PYTHONPATH": "broken"}
    done = modmap("run", child_yaml(f"user: {user}"), env=environment)
    assert done.returncode == 2 and "opts hold at most" in done.stderr


def test_opts_within_the_limits_are_read():
    assert resolved(chain(100)).epoch_iter.global_batch_size == 8
    weights = [0.5] * 4_000
    user = resolved(child_yaml(f"user: {{a: &a {weights}, b: *a, c: '${{.a}}'}}")).user
    assert user == dict.fromkeys("abc", weights)
    assert resolved(tiny(user=doubling(7, lambda k: f"${{.{k}}}", 33))).user.k32 == 7
    assert str(resolved(tiny(), "user.a=" + "[" * 31 + "]" * 31).user.a).count("[") == 31


def test_a_data_file_that_is_given_as_opts_gets_a_short_message():
    lines = refusal(tiny(**{f"word{i}": i for i in range(200)})).splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("200 problems:", "- and 150 more", 52)
