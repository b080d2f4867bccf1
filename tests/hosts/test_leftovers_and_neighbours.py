"""Ranks meet those of their own, live job: never a killed job's, nor another's."""

import os
from pathlib import Path

from tests.hosts.experiment import as_rank, as_task, free_port, starts, weights
from tests.support import write

FILE = "rendezvous=file"


def stores():
    return set(Path(".rendezvous").glob("*/*.store"))


def test_a_killed_jobs_half_written_file_is_ignored_and_removed(processes, undisturbed):
    killed = [processes.rank(as_rank(rank, HOLD="go"), FILE) for rank in (0, 1)]
    processes.held()
    for rank in killed:
        rank.kill()
    (stale,) = stores()
    os.truncate(stale, stale.stat().st_size - 3)
    # Rank 1 comes first, when the stale file is all there is.
    write(
        "announced.py",
        """
        from pathlib import Path
        from module_maps.rendezvous import file

        def gen_rendezvous_ctx(self):
            Path("came").touch()
            return file.gen_rendezvous_ctx(self)
        """,
    )
    second = processes.rank(as_rank(1), "rendezvous=announced.py")
    processes.until(Path("came").exists)
    processes.expect(0, processes.rank(as_rank(0), FILE), second)
    assert starts() == [(0, 2), (6, 2)]
    assert weights() == weights(undisturbed)
    assert not stale.exists()


def test_jobs_of_two_run_folders_never_join_each_other(processes, undisturbed):
    other = FILE, "output.folder=other", "seed=1"
    # Rank 0 of one and rank 1 of the other would make a whole job.
    halves = [processes.rank(as_rank(0), FILE), processes.rank(as_rank(1), *other)]
    processes.until(stores)
    processes.expect(0, processes.rank(as_rank(0), *other), halves[1])
    assert not Path("run").exists()
    processes.expect(0, processes.rank(as_rank(1), FILE), halves[0])
    assert weights() == weights(undisturbed) != weights("other")


def test_launches_of_one_run_folder_never_join_each_other(processes):
    brief = FILE, "distributed.timeout_minutes=0.05"
    port = free_port()
    agent = {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_RUN_ID": "none"}
    tcp = "rendezvous=tcp", f"rendezvous.port={port}", brief[1]
    halves = []
    for rank in (0, 1):  # The two of each pair differ in one thing.
        halves += [
            processes.rank(as_rank(rank), *brief, f"rendezvous.run_id={rank}"),
            processes.rank(as_task(rank, job=100 + rank), *brief),
            processes.rank(as_rank(rank, **agent, MASTER_PORT=port + rank), *brief),
            processes.rank(as_rank(rank), *tcp, f"output.folder=run-{rank}"),
        ]
    processes.expect(1, *halves)
    assert all("Error: waited" in half.output for half in halves), processes.outputs()
    assert not list(Path().glob("run*"))


def test_the_same_command_again_is_refused_and_leaves_the_first_its_store(processes, undisturbed):
    first = [processes.rank(as_rank(rank, HOLD="go"), FILE) for rank in (0, 1)]
    processes.held()
    (live,) = stores()
    second = [processes.rank(as_rank(rank), FILE) for rank in (1, 0)]
    processes.expect(2, *second)
    assert f"{Path.cwd() / 'run'} is in use" in second[1].output
    assert live.exists()
    Path("go").touch()
    processes.expect(0, *first)
    assert weights() == weights(undisturbed)


def test_a_rank_that_came_and_died_is_replaced(processes):
    def answers():
        return sum(store.read_bytes().count(b"/here/1") for store in stores())

    first, doomed = [processes.rank(as_rank(rank, 3), FILE) for rank in (0, 1)]
    processes.until(answers)
    doomed.kill()
    (store,) = stores()
    calls = store.read_bytes().count(b"/call")
    processes.until(lambda: store.read_bytes().count(b"/call") > calls)
    last = processes.rank(as_rank(2, 3), FILE)
    processes.until(lambda: b"/here/2" in store.read_bytes())
    processes.expect(0, processes.rank(as_rank(1, 3), FILE), first, last)
    assert starts() == [(0, 3)]
