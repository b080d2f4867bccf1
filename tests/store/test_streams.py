import pytest

from tests.store.harness import (
    assert_resumes_exactly,
    make_project,
    stop_at,
    take_notes,
    train,
    undisturbed,
    weights,
)

STREAM = """
    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, size):
            self.samples, self.position, self.resume_at = Noisy("train", size), 0, 0

        def __iter__(self):
            self.position, self.resume_at = self.resume_at, 0
            while self.position < len(self.samples):
                self.position += 1
                yield self.samples[self.position - 1]

    class Rewinding(Stream):
        def __iter__(self):
            yield from super().__iter__()
            self.position = 0

    class Saving:
        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = self.resume_at = state["position"]

    class SavesItsEnd(Saving, Stream): ...

    class SavesItsStart(Saving, Rewinding): ...

    def get_input_dataset(self, split, *, kind: str, size: int):
        return globals()[kind](size) if split == "train" else Noisy(split, 8)
"""


def make_stream(kind, size=20, **sections):
    stream = {"name": "stages.py", "kind": kind, "size": size}
    make_project(STREAM, input={"input_name_py": stream}, **sections)


@pytest.mark.parametrize("size", [18, 20])
@pytest.mark.parametrize("kind", ["Stream", "SavesItsEnd", "SavesItsStart"])
def test_a_stream_resumes_after_every_step(kind, size):
    make_stream(kind, size)
    assert_resumes_exactly(*range(1, 13))


@pytest.mark.parametrize(("kind", "first"), [("Stream", 0), ("SavesItsStart", 8)])
def test_only_a_stream_with_no_state_is_read_again(kind, first):
    make_stream(kind, epoch_iter={"num_steps": None})
    stop_at(2)
    take_notes("loaded-train"), take_notes("trained")
    train()
    assert take_notes("trained") == list(range(8, 20))
    assert take_notes("loaded-train") == list(range(first, 20))


def test_a_stream_stopped_on_its_last_sample_still_logs_that_step():
    make_stream("Stream", epoch_iter={"num_steps": None}, output={"log_every_steps": 3})
    assert_resumes_exactly(5)


@pytest.mark.parametrize("kind", ["Stream", "SavesItsEnd"])
def test_a_finished_stream_takes_more_epochs(kind):
    make_stream(kind, epoch_iter={"num_steps": None})
    train()
    train("epoch_iter.num_epochs=2")
    assert weights() == undisturbed("epoch_iter.num_epochs=2")[0]
