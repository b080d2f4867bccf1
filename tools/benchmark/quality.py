"""The time that the recipes take to reach a quality, beside the same task done without modmap."""

import json
import re
import statistics
import sys
from pathlib import Path

from processes import spread, whole_process

from trainer import get_trainer

HERE = Path(__file__).parent
MODMAP = Path(sys.executable).with_name("modmap")


def by_recipe(recipe, folder, *overrides):
    """Seconds as a whole process with cold caches, and the final metrics."""
    command = [MODMAP, "run", recipe, *overrides, f"output.folder={folder}"]
    seconds = whole_process(command, is_cold=True).seconds
    return seconds, json.loads((folder / "result.json").read_bytes())["metrics"]


def by_script(name, *arguments):
    spent = whole_process([sys.executable, HERE / name, *arguments], is_cold=True)
    return spent.seconds, json.loads(re.findall(r"\{.*\}", spent.output)[-1])


def text_file(given):
    if given:
        return given
    from module_maps.inputs._download import Download, fetch

    download = get_trainer("shakespeare").opts["input"]["input_name_py"]["download"]
    return fetch(Download(**download), "--text FILE")


def shakespeare(scratch, text=None, **_):
    data, runs = f"input.path={(text := text_file(text))}", []
    for seed in range(5):
        if seed == 2:  # In the middle, so that a drift of the machine hits both alike.
            plain, scores = by_script("plain_gpt.py", text, "cpu")
        runs.append(by_recipe("shakespeare", scratch / str(seed), data, f"seed={seed}"))
    times, losses = [each[0] for each in runs], [each[1]["test_loss"] for each in runs]
    return (
        f"loss {statistics.mean(losses):.3f} (at most {max(losses):.3f}) in {spread(times)} s, "
        f"against {scores['loss']:.3f} in {plain:.1f} s: 1/{plain / statistics.median(times):.1f}"
    )


def shakespeare_gpu(scratch, text=None, **_):
    """Training time at steady state: the steps, times the median step."""
    _, plain = by_script("plain_gpt.py", text := text_file(text), "cuda")
    _, metrics = by_recipe("shakespeare_gpu", scratch / "run", f"input.path={text}")
    profile = [MODMAP, "profile", "shakespeare_gpu", f"input.path={text}", "--json"]
    step = json.loads(re.findall(r"\{.*\}", whole_process(profile).output)[-1])["milliseconds"]
    seconds = get_trainer("shakespeare_gpu").opts["epoch_iter"]["num_steps"] * step["step"] / 1000
    return (
        f"loss {metrics['test_loss']:.3f} in {seconds:.2f} s, against {plain['loss']:.3f} in "
        f"{plain['training_seconds']:.2f} s"
    )


def fashion_mnist(scratch, images=None, **_):
    data, runs = [f"input.folder={images}"] if images else [], []
    for seed in range(5):
        if seed == 2:
            peer, scores = by_script("lightning_recipe.py", *data)
        runs.append(by_recipe("fashion_mnist", scratch / str(seed), *data, f"seed={seed}"))
    times, shares = [each[0] for each in runs], [each[1]["test_accuracy"] for each in runs]
    return (
        f"{statistics.mean(shares):.2%} ({min(shares):.2%}-{max(shares):.2%}) in {spread(times)} "
        f"s, against {scores['accuracy']:.2%} in {peer:.0f} s: "
        f"{peer / statistics.median(times):.2f} times as fast"
    )


MEASUREMENTS = {
    "shakespeare": ("`shakespeare`, against nanoGPT's CPU recipe as a plain loop", shakespeare),
    "fashion_mnist": ("`fashion_mnist`, against the same recipe in Lightning", fashion_mnist),
    "shakespeare_gpu": ("`shakespeare_gpu`, against nanoGPT's GPU recipe", shakespeare_gpu),
}
