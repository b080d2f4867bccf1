"""`modmap profile` times a step's phases, shows the plan and keeps no run."""

from pathlib import Path

import pytest

from tests.speed.kit import given
from tests.support import modmap, write
from trainer import OptsError, profile_opts
from trainer.studies.profiling import _Profiler

STAGES = """
    import torch

    def get_input_dataset(self, split):
        return torch.utils.data.TensorDataset(torch.randn(64, 10), torch.randint(3, (64,)))

    def init_model(self):
        return torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(10, 3))
"""
OPTS = """
    input: {input_name_py: stages.py}
    model: {model_name_py: stages.py, forward_pass_py: classification, optimizer_py: sgd}
    epoch_iter: {num_steps: 1000, global_batch_size: 8}
    distributed: {num_gpus: 0}
"""


@pytest.fixture
def opts(monkeypatch):
    monkeypatch.setattr(_Profiler, "_matrix_product_rate", lambda self: 1e9)
    write("stages.py", STAGES)
    return write("small.yaml", OPTS)


def test_the_findings_of_a_plan_that_the_opts_give(opts):
    findings = profile_opts(opts, [given(rewrites=["dropout_by_bits"])], steps=5)
    times = findings["milliseconds"]
    assert findings["steps"] == 5
    assert findings["plan"]["rewrites.dropout_by_bits"]["used"]
    assert all(times[phase] > 0 for phase in ("data", "forward", "backward", "update"))
    # The layer's product, and that for its weights' gradient.
    operations = findings["operations_per_second"] * times["step"] / 1000
    assert operations == pytest.approx(2 * 2 * 8 * 10 * 3)
    assert not Path("runs").exists()


def test_a_run_that_is_too_short_is_refused(opts):
    with pytest.raises(OptsError, match="three steps"):
        profile_opts(opts, ["epoch_iter.num_steps=2"])


def test_the_command_on_two_ranks(opts):
    done = modmap("profile", opts, "distributed.num_cpus=2", "epoch_iter.num_steps=99", "--steps=4")
    assert done.returncode == 0, done.stderr
    for text in ("median of 4 steps", "sync", "matrix-product rate", "fused_optimizer"):
        assert text in done.stdout
    assert not Path("runs").exists()
