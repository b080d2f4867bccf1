import signal

import pytest

from tests.store.harness import (
    RUN,
    assert_resumes_exactly,
    command,
    contents,
    make_project,
    outcome,
    shelf,
    signal_at,
    stop_at,
    take_notes,
    train,
    undisturbed,
    weights,
)
from trainer import load_run, read_metrics


def test_resumed_at_each_step_in_turn_ends_bit_identical():
    make_project(model={"parameter_update_py": {"name": "standard", "schedule": "cosine"}})
    expected = undisturbed()
    for step in range(1, 13):
        stop_at(step, f"output.folder=at-{step}")
        train(f"output.folder=at-{step}")
        assert outcome(f"at-{step}") == expected, step


def test_resumed_after_every_step_with_accumulation_and_evaluations():
    sizes = {"batch_per_device": 2, "num_train_iteration_per_test": 3}
    make_project(epoch_iter=sizes, input={"val": 0.2}, output={"log_every_steps": 4})
    assert_resumes_exactly(*range(1, 13))


def test_loader_workers_go_on_in_order_and_load_nothing_again():
    make_project(input={"num_workers": 2}, epoch_iter={"num_steps": 5})
    assert command("output.folder=whole").status == 0
    order = take_notes("trained")
    assert sorted(order) == list(range(20)) != order

    signal_at(2, signal.SIGTERM)
    assert command().status == 75
    assert take_notes("trained") == order[:8]
    take_notes("loaded-train")
    assert command().status == 0
    assert take_notes("trained") == order[8:]
    assert sorted(take_notes("loaded-train")) == sorted(order[8:])


def test_each_step_is_logged_once_after_a_kill():
    make_project(epoch_iter={"num_steps": 20}, output={"checkpoint_every_steps": 10})
    signal_at(15, signal.SIGKILL)
    assert command().status == -signal.SIGKILL
    assert (shelf(), read_metrics(RUN)[-1]["step"]) == ({"step-10"}, 14)
    resumed = command()
    assert resumed.status == 0 and "step 10" in resumed.output
    assert [row["step"] for row in read_metrics(RUN)] == list(range(1, 21))
    assert outcome() == undisturbed()


def test_a_longer_run_does_only_the_added_epochs_and_then_nothing(caplog):
    make_project(epoch_iter={"num_steps": None, "num_epochs": 2})
    train()
    assert len(take_notes("trained")) == 40
    result = train("epoch_iter.num_epochs=4")
    assert (result["step"], len(take_notes("trained"))) == (20, 40)
    assert "num_epochs: 2 -> 4" in read_metrics(RUN)[10]["note"]
    assert "schedule" not in caplog.text

    before = contents()
    assert train("epoch_iter.num_epochs=4") == result
    assert (take_notes("trained"), contents()) == ([], before)
    assert weights() == undisturbed("epoch_iter.num_epochs=4")[0]


def test_a_longer_run_goes_on_from_the_middle_of_an_epoch():
    make_project()
    train("epoch_iter.num_steps=7")
    train()
    assert weights() == undisturbed()[0]


def test_a_longer_run_warns_of_a_schedule_that_depends_on_the_length(caplog):
    make_project(model={"parameter_update_py": {"name": "standard", "schedule": "cosine"}})
    train("epoch_iter.num_steps=4")
    train()
    assert "schedule depends on the length" in caplog.text


SCHEDULED = """
    from torch.optim.lr_scheduler import *

    def gen_param_update_builder_fun(self, model, optimizer):
        scheduler = {}

        def update(step):
            optimizer.step()
            scheduler.step()

        return update
"""


def test_a_milestone_after_the_resume_still_drops_the_rate():
    code = SCHEDULED.format("MultiStepLR(optimizer, [6, 9], 0.1)")
    make_project(code, model={"parameter_update_py": "stages.py"})
    stop_at(4)
    train()
    rates = [row["lr"] for row in read_metrics(RUN)]
    assert rates == pytest.approx([1e-2] * 6 + [1e-3] * 3 + [1e-4] * 3)


@pytest.mark.parametrize(
    "scheduler",
    [
        "OneCycleLR(optimizer, 0.1, total_steps=13)",
        "LambdaLR(optimizer, lambda step: 1 / (1 + step))",
        "CosineAnnealingWarmRestarts(optimizer, 3, 2)",
        "SequentialLR(optimizer, [LinearLR(optimizer), ExponentialLR(optimizer, 0.9)], [6])",
    ],
)
def test_torchs_schedulers_resume(scheduler):
    make_project(SCHEDULED.format(scheduler), model={"parameter_update_py": "stages.py"})
    assert_resumes_exactly(3, 8)


@pytest.mark.parametrize("name", ["Adafactor", "Adagrad", "ASGD", "NAdam", "RMSprop", "Rprop"])
def test_torchs_optimizers_resume(name):
    make_project(model={"optimizer_py": {"name": f"torch.optim:{name}", "lr": 0.01}})
    assert_resumes_exactly(7)


def test_an_update_with_an_optimizer_of_its_own_resumes():
    make_project(model={"optimizer_py": None, "parameter_update_py": "nesterov_step"})
    assert_resumes_exactly(7)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_resumes(precision):
    make_project(runtime={"precision": precision})
    assert_resumes_exactly(1, 7)


def test_a_group_added_on_unfreezing_resumes():
    code = """
        def gen_optimizer_fun(self, model):
            model[0].requires_grad_(False)
            return torch.optim.Adam(model[3].parameters())

        def fun_per_epoch_b4RunNet(self, epoch):
            if epoch == 1:
                self.model[0].requires_grad_(True)
                self.model[1].eval()
                self.optimizer.add_param_group({"params": self.model[0].parameters(), "lr": 0.1})
    """
    make_project(code, model={"optimizer_py": "stages.py"})
    assert_resumes_exactly(3, 7)


def test_parameters_given_in_another_order_keep_their_own_state():
    code = """
        def gen_optimizer_fun(self, model):
            is_resumed = (self.folder / "checkpoints").exists()
            return torch.optim.Adam(list(model.parameters())[:: -1 if is_resumed else 1])
    """
    make_project(code, model={"optimizer_py": "stages.py"})
    assert_resumes_exactly(7)


def test_an_update_that_kept_a_parameter_group_still_steers_it():
    code = """
        def gen_param_update_builder_fun(self, model, optimizer):
            group = optimizer.param_groups[0]

            def update(step):
                group["lr"] = 0.1 / (1 + step)
                optimizer.step()

            return update
    """
    make_project(code, model={"parameter_update_py": "stages.py"})
    assert_resumes_exactly(7)


def test_optimizer_state_keeps_a_dtype_of_its_own():
    code = """
        class Summing(torch.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {"lr": 0.01})

            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    master = self.state[p].setdefault("master", p.double())
                    p.copy_(master.sub_(0.01 * p.grad.double()))
    """
    make_project(code, model={"optimizer_py": "stages.py:Summing"})
    assert_resumes_exactly(7)


def test_fused_adam_on_channels_last_weights_resumes():
    code = """
        def init_model(self):
            image = nn.Linear(4, 18), nn.Unflatten(1, (2, 3, 3))
            model = nn.Sequential(*image, nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 1))
            return model.to(memory_format=torch.channels_last)
    """
    make_project(code, model={"optimizer_py": {"name": "torch.optim:Adam", "fused": True}})
    assert_resumes_exactly(7)


def test_numbers_and_transient_buffers_of_modules_resume():
    code = """
        class Net(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
                self.register_buffer("mean", torch.zeros(4), persistent=False)
                self.calls = 0

            def forward(self, x):
                if self.training:
                    self.calls += 1
                    self.mean.lerp_(x.mean(0), 1 / self.calls)
                return super().forward(x - self.mean)

        def init_model(self):
            return Net()

        def fun_per_epoch_b4RunNet(self, epoch):
            self.model[1].p += 0.2
    """
    make_project(code)
    assert_resumes_exactly(2, 7)


def test_a_modules_cache_is_built_again():
    code = """
        class Net(nn.Linear):
            cached_length = 0

            def forward(self, x):
                if self.cached_length < len(x):
                    self.cached_length, self.table = len(x), torch.arange(len(x))[:, None]
                return super().forward(x + self.table[: len(x)])

        def init_model(self):
            return Net(4, 1)
    """
    make_project(code)
    assert_resumes_exactly(7)


def test_a_flag_for_a_cache_filled_in_place_below_it_starts_anew():
    code = """
        class Net(nn.Sequential):
            is_ready = False

            def forward(self, x):
                if not self.is_ready:
                    self[0].table += 1
                    self.is_ready = True
                return super().forward(x + self[0].table)

        def init_model(self):
            model = Net(nn.Linear(4, 1))
            model[0].table = torch.zeros(4)
            return model
    """
    make_project(code)
    assert_resumes_exactly(7)


def test_a_module_gets_its_extra_state_and_its_version():
    code = """
        class Net(nn.Linear):
            _version = 2
            seen = ()

            def forward(self, x):
                self.seen += (len(x),) * self.training
                return super().forward(x) / (1 + len(self.seen))

            def get_extra_state(self):
                return {1: self.seen}

            def set_extra_state(self, state):
                self.seen = state[1]

            def _load_from_state_dict(self, state, prefix, metadata, *rest):
                assert metadata["version"] == 2
                super()._load_from_state_dict(state, prefix, metadata, *rest)

        def init_model(self):
            return Net(4, 1)
    """
    make_project(code)
    assert_resumes_exactly(7)
    assert load_run(RUN).model.seen == (4,) * 12


def test_hooks_are_not_repeated():
    code = """
        def fun_per_epoch_b4RunNet(self, epoch):
            note("epochs", epoch)

        def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
            note("steps", 5 * epoch + epoch_iter)
    """
    make_project(code)
    for step in (3, 5, 6, 12):
        stop_at(step)
    train()
    assert (take_notes("epochs"), take_notes("steps")) == ([0, 1, 2], list(range(12)))
