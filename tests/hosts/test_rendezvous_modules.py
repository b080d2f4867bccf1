"""Rendezvous modules swap by name, and the weights don't notice."""

import os
import socket
from pathlib import Path

import pytest

from tests.distributed import launched
from tests.hosts.experiment import STEPS, as_rank, free_port, starts, weights
from tests.support import write


@pytest.mark.parametrize("name", ["env", "tcp", "file"])
def test_each_built_in_module_gives_the_same_weights(processes, undisturbed, name):
    port = free_port()
    # Only `env` is given a place in the environment, so the others can't have met there.
    place = {"MASTER_ADDR": "localhost", "MASTER_PORT": port} if name == "env" else {}
    options = [f"rendezvous.port={port}"] if name == "tcp" else []
    ranks = [processes.rank(as_rank(r, **place), f"rendezvous={name}", *options) for r in (1, 0)]
    processes.expect(0, *ranks)
    assert weights() == weights(undisturbed)


def test_ranks_meet_and_resume_in_a_folder_whose_name_is_not_utf_8(processes, undisturbed):
    folder = os.fsdecode("séance 1".encode("latin-1"))
    for steps in (6, STEPS):
        options = "rendezvous=file", f"output.folder={folder}", f"epoch_iter.num_steps={steps}"
        processes.expect(0, *[processes.rank(as_rank(rank), *options) for rank in (0, 1)])
    assert starts(folder) == [(0, 2), (6, 2)]
    assert weights(folder) == weights(undisturbed)


def test_a_run_resumes_through_another_module(processes, undisturbed):
    tcp = "rendezvous=tcp", f"rendezvous.port={free_port()}"
    ranks = [processes.rank(as_rank(rank, HOLD="go"), *tcp) for rank in (0, 1)]
    processes.held()
    for rank in ranks:
        rank.kill()
    processes.expect(0, *[processes.rank(as_rank(rank), "rendezvous=file") for rank in (0, 1)])
    assert starts() == [(0, 2), (6, 2)]
    assert weights() == weights(undisturbed)


@pytest.mark.parametrize("name", ["env", "tcp", "file"])
def test_one_rank_meets_nobody(processes, name):
    processes.expect(0, processes.rank({}, f"rendezvous={name}"))
    assert starts() == [(0, 1)]
    assert not Path(".rendezvous").exists()


def test_a_users_module_made_of_the_meetings_pieces(processes, undisturbed):
    write(
        "by_name.py",
        """
        from pathlib import Path

        def gen_rendezvous_ctx(self, *, address_file: Path):
            host, port = address_file.read_text().split()
            return self.meeting.at(host, int(port))
        """,
    )
    write("address", f"127.0.0.1 {free_port()}")
    own = "rendezvous=by_name.py", "rendezvous.address_file=address"
    processes.expect(0, *[processes.rank(as_rank(rank), *own) for rank in (0, 1)])
    assert weights() == weights(undisturbed)


def test_a_users_module_may_number_the_ranks_itself(processes, undisturbed):
    write(
        "own.py",
        """
        import os
        from torch.distributed import FileStore
        from trainer import Rendezvous

        def gen_rendezvous_ctx(self, *, size: int):
            return Rendezvous(FileStore("store", size), int(os.environ["SEAT"]), size, "gloo")
        """,
    )
    own = "rendezvous=own.py", "rendezvous.size=2"
    ranks = [processes.rank({"SEAT": seat, "GLOO_SOCKET_IFNAME": "lo"}, *own) for seat in (0, 1)]
    processes.expect(0, *ranks)
    assert weights() == weights(undisturbed)


@pytest.mark.parametrize("name", ["env", "tcp"])
def test_a_taken_port_is_named_without_waiting_for_the_other_ranks(processes, name):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        options = [f"rendezvous.port={port}"] if name == "tcp" else []
        variables = as_rank(0, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        first = processes.rank(variables, f"rendezvous={name}", *options)
        processes.expect(1, first)
    assert first.output == f"Error: can't listen on port {port} for the other ranks: it is taken\n"
    assert not Path("run").exists()


def test_a_rank_on_another_host_does_not_hang_on_a_taken_port(processes):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        options = "rendezvous=tcp", f"rendezvous.port={port}", "distributed.timeout_minutes=0.01"
        second = processes.rank(as_rank(1), *options)
        processes.expect(1, second)
    assert f"Error: port {port} of 127.0.0.1 is taken" in second.output


def test_a_taken_port_ends_all_the_local_ranks():
    launched.write_experiment()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert launched.launch("", "rendezvous=tcp", f"rendezvous.port={port}").wait(180) == 1
    output = Path("output").read_text()
    assert f"port {port} for the other ranks: it is taken" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("variables", "arguments", "status", "message"),
    [
        ({}, [], 1, "set MASTER_ADDR and MASTER_PORT"),
        ({"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 70000}, [], 1, "MASTER_PORT must be a number"),
        ({"RANK": "first"}, [], 1, "RANK must be a whole number, not 'first'"),
        ({"RANK": 2}, [], 1, "RANK is 2, but WORLD_SIZE is 2"),
        ({}, ["rendezvous=tcp", "rendezvous.port=0"], 2, "port"),
        ({}, ["rendezvous=file", "rendezvous.run_id=../x"], 2, "run_id"),
        ({}, ["rendezvous=file", "rendezvous.folder=opts.yaml"], 1, "can't meet in"),
    ],
)
def test_a_bad_place_is_refused_in_a_few_words(processes, variables, arguments, status, message):
    first = processes.rank(as_rank(0, **variables), *arguments)
    processes.expect(status, first)
    assert message in first.output
    assert "Traceback" not in first.output


def test_a_rank_that_waits_in_vain_says_for_whom_and_where(processes):
    port, brief = free_port(), "distributed.timeout_minutes=0.01"
    first = processes.rank(as_rank(0, 3), "rendezvous=file", brief)
    by_file = processes.rank(as_rank(1, 3), "rendezvous=file", "rendezvous.run_id=other", brief)
    by_tcp = processes.rank(as_rank(1, 3), "rendezvous=tcp", f"rendezvous.port={port}", brief)
    processes.expect(1, first, by_file, by_tcp)
    assert "(distributed.timeout_minutes) for rank 1, 2." in first.output
    assert f"for rank 0. It hasn't come to {Path.cwd()}/.rendezvous/run-other." in by_file.output
    assert f"for rank 0. Port {port} of 127.0.0.1: Connection refused." in by_tcp.output
