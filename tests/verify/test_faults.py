"""Each planted fault fails its check and no unrelated one, and is laid at the right stage."""

import pytest

from tests.verify.kit import OPTS, statuses, verified, write_stages
from trainer import verify_opts

UNWEIGHTED = ', "weight": (targets != -100).sum()', ""
RATE = '        optimizer.param_groups[0]["lr"] = 0.03 * min(1, (step + 1) / 6)'
HIDDEN = "self.drop(self.hidden(x).relu())"
MADE = "self.drop = nn.Dropout(0.2)"
RETURNED = "        return self.head(x)"


def counting(lines, count):
    return RATE, "".join(f"        {line}\n" for line in lines) + RATE.replace("(step + 1)", count)


#: The edits; the check and stage; words of the evidence or cure; other checks that may fail too.
FAULTS = {
    "unweighted token mean": ([UNWEIGHTED], "split forward", "mean over tokens", "evaluation"),
    "unweighted mean that the loss barely shows": (
        [UNWEIGHTED, (RETURNED, f"{RETURNED} / 10")],
        "split forward",
        "mean over tokens",
        "evaluation",
    ),
    "unweighted mean under a head that starts at zero": (
        [UNWEIGHTED, (MADE, f"{MADE}; self.head.weight.data *= 0; self.head.bias.data *= 0")],
        "split forward",
        "mean over tokens",
        "evaluation",
    ),
    "gradient that depends on the batch in one step": (
        [
            (
                '{"loss": loss,',
                '{"loss": loss + (loss - loss.detach()) * (self.step == 2) / len(ids) / 2,',
            )
        ],
        "split model",
        "in step 3, the gradient",
        "",
    ),
    "layers in a plain list": (
        [
            (MADE, f"{MADE}; self.more = [nn.Linear(48, 48)]"),
            (RETURNED, "        return self.head(self.more[0](x))"),
        ],
        "gradients model",
        "model.more: its parameters aren't the model's",
        "",
    ),
    "summed loss": (
        [UNWEIGHTED, ("targets.flatten())", 'targets.flatten(), reduction="sum")')],
        "split forward",
        "is a sum",
        "evaluation",
    ),
    "counter in a closure": (
        [counting(["nonlocal count", "count += 1"], "count")],
        "resume update",
        "update.count was 4 at the stop, and 0",
        "",
    ),
    "counter in a global": (
        [counting(["global CALLS", "CALLS += 1"], "CALLS")],
        "resume update",
        "stages.py:CALLS was 4",
        "",
    ),
    "counter in an object on self": (
        [
            counting(
                ["self.own = getattr(self, 'own', type('Own', (), {'n': 0})())", "self.own.n += 1"],
                "self.own.n",
            )
        ],
        "resume update",
        "self.own.n was 4",
        "",
    ),
    "counter in the model": (
        [
            (MADE, f"{MADE}; self.calls = 0"),
            (RETURNED, f"        self.calls += self.training\n{RETURNED} * (1 + self.calls / 9)"),
        ],
        "saved model",
        "model.calls isn't in the state_dict",
        "split",
    ),
    "unseeded augmentation": (
        [("return ids[:-1],", "return ids[:-1].roll(int(np.random.default_rng().integers(9))),")],
        "repeat input",
        "unseeded",
        "",
    ),
    "unseeded first weights": (
        [(MADE, f"{MADE}; self.head.bias.data += np.random.default_rng().random()")],
        "repeat model",
        "the initial head.bias",
        "",
    ),
    "unseeded noise in the loss": (
        [('{"loss": loss,', '{"loss": loss * (1 + np.random.default_rng().random()),')],
        "repeat forward",
        "unseeded",
        "",
    ),
    "generator of the data set's own": (
        [
            ("(1000, 60)}[split]", "(1000, 60)}[split]; self.own = np.random.default_rng(0)"),
            ("return ids[:-1],", "return ids[:-1].roll(int(self.own.integers(9))),"),
        ],
        "resume input",
        "train_dataset.own",
        "saved evaluation",
    ),
    "dropout left on": (
        [(HIDDEN, "F.dropout(self.hidden(x).relu(), 0.2)")],
        "evaluation model",
        "training=self.training",
        "",
    ),
    "train mode in evaluation": (
        [("ids, targets = batch", "ids, targets = batch; model.train()")],
        "evaluation forward",
        "model.train()",
        "",
    ),
    "teacher in train mode": (
        [
            (
                "    def forward(batch):",
                "    teacher = nn.Sequential(nn.Dropout(0.5))\n\n    def forward(batch):",
            ),
            ('{"loss": loss,', '{"loss": loss * teacher(torch.ones(99)).mean(),'),
        ],
        "evaluation forward",
        "a Sequential that isn't part of the model is in train mode",
        "",
    ),
    "detached layer": (
        [(HIDDEN, "self.drop(self.hidden(x).detach()) + x.repeat(1, 1, 3)")],
        "gradients model",
        "hidden.weight, hidden.bias",
        "",
    ),
    "forgotten layer": (
        [(MADE, f"{MADE}; self.norm = nn.LayerNorm(48)")],
        "gradients model",
        "norm.weight",
        "",
    ),
    "mean over the batch in the model": (
        [("(5 + index % 6,)", "(8,)"), (RETURNED, "        return self.head(x - x.mean(0))")],
        "split model",
        "wrong dimension",
        "evaluation",
    ),
    "no step": ([("        optimizer.step()\n", "")], "overfit update", "no weight moved", ""),
    "uphill": (
        [("= 0.03 * min", "= -0.03 * min")],
        "overfit update",
        "wrong sign",
        "",
    ),
    "softmax twice": ([(RETURNED, f"{RETURNED}.softmax(-1)")], "overfit model", "logits", ""),
    "test inside train": ([("(1000, 60)", "(180, 60)")], "leak input", "20 of 60 test", ""),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_and_attributed(fault):
    edits, place, words, others = FAULTS[fault]
    check, stage = place.split()
    result = verified(*edits)
    assert not result and check in result.failures, str(result)
    assert result.failures.keys() <= {check, *others.split()}, str(result)
    found = result[check]
    assert (found.stage, found.module) == (stage, "stages.py"), str(result)
    assert words in f"{found.detail} {found.cure}", str(result)
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.parametrize("common", [0, 2, 6], ids="one training sample in {} repeats".format)
@pytest.mark.parametrize("test_split", ["(0, 10)", "(0, 200)"], ids=["5% of train", "all of it"])
def test_a_test_split_that_is_copied_from_the_training_split_is_found(test_split, common):
    seed = f"manual_seed(self.first + index if not {common} or index % {common} else 0)"
    edits = ("(1000, 60)", test_split), ("manual_seed(self.first + index)", seed)
    assert verified(*edits, only=["leak"])["leak"].status == "failed"


def test_a_few_copies_in_a_large_test_split_are_found():
    sizes = ("(0, 200)", "(0, 2000)"), ("(1000, 60)", "(1992, 1000)")
    found = verified(*sizes, only=["leak"])["leak"]
    assert found.status == "failed" and found.detail.startswith("8 of 1,000 test")


def test_a_check_with_no_evidence_is_skipped_and_not_passed(monkeypatch):
    monkeypatch.setattr("trainer.studies.verify.leaks._TRAIN", (200_000, 0.1))
    barely_read = ("(0, 200)", "(0, 10**9)"), ("5 + index % 6", "10")
    rounded = HIDDEN, "self.drop(self.hidden(x).relu().round())"
    result = verified(*barely_read, rounded, only=["gradients", "leak"])
    assert statuses(result) == {"gradients": "skipped", "leak": "skipped"}, str(result)
    assert "embedding.weight" in result["gradients"].detail


def test_what_cannot_be_compared_is_skipped_and_not_passed():
    result = verified(*FAULTS["unseeded first weights"][0])
    assert {result[name].status for name in ("resume", "split", "saved")} == {"skipped"}


def test_an_export_that_changes_the_weights_is_found():
    write_stages()
    with open("export.py", "w") as file:
        file.write(
            "from safetensors.torch import save_file\n"
            "def export_model(self):\n"
            "    state = {k: v.round(decimals=1) for k, v in self.model.state_dict().items()}\n"
            "    save_file(state, self.folder / 'model.safetensors')\n"
        )
    found = verify_opts(OPTS, ["override=export.py"], only=["saved"])["saved"]
    assert (found.status, found.stage, found.module) == ("failed", "override", "export.py")


def test_a_meter_that_forgets_the_other_ranks_is_found():
    meter = """
        class Tokens:
            count = 0

            def update(self, outputs):
                self.count += int(outputs["weight"])

            def merge(self, other):
                pass

            def compute(self):
                return self.count
    """
    checks = ["split", "ranks", "evaluation"]
    result = verified(more=meter, overrides=["output.meters=[stages.py:Tokens]"], only=checks)
    assert list(result.failures) == ["ranks"], str(result)
    assert result["ranks"].stage == "meter" and "merge" in result["ranks"].cure


def test_a_stage_that_the_speed_plan_would_change_is_found():
    edit = "0.03 * min", "(0.03 if self._plan.fused_optimizer else 0.01) * min"
    result = verified(edit, overrides=["runtime.speed={fused_optimizer: true}"], only=["speed"])
    assert (result["speed"].status, result["speed"].stage) == ("failed", "update")


def test_a_failure_reads_well_in_a_test():
    result = verified(UNWEIGHTED, only=["split"])
    assert repr(result) == "<verify failed: split (stage forward)>"
    with pytest.raises(AssertionError, match=r"(?s)stage  forward \(stages.py\).*return `weight`"):
        result.assert_passed()
