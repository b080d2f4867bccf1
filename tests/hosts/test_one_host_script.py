"""recipes/launch/one_host.sh, and what all the scripts need to be told."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.hosts.experiment import SCRIPTS, free_port, moved_aside, starts, weights


def listening_addresses(pids):
    """As /proc spells them."""
    links = [os.path.realpath(link) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()]
    inodes = set(re.findall(r"socket:\[(\d+)\]", " ".join(links)))
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in inodes}


reads_proc = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="sockets are in /proc")


@reads_proc
def test_ranks_started_apart_stay_on_loopback_with_the_default_host(processes):
    tcp = "rendezvous=tcp", f"rendezvous.port={free_port()}"
    for rank in (0, 1):
        processes.rank({"RANK": rank, "WORLD_SIZE": 2, "HOLD": "go"}, *tcp)
    assert listening_addresses(processes.held()) == {"0100007F"}


@reads_proc
def test_ranks_stay_on_loopback_and_a_restart_is_not_fresh(processes, undisturbed, earlier_run):
    variables = {"CPUS": 2, "HOLD": "go"}
    job = processes.command(variables, SCRIPTS / "one_host.sh", "opts.yaml", "--fresh")
    ranks = processes.held()
    assert listening_addresses([job.pid, *ranks]) == {"0100007F"}
    os.kill(ranks[1], signal.SIGKILL)
    Path("go").touch()
    processes.expect(0, job)
    assert moved_aside() == ["run.old"]
    assert starts() == [(0, 2), (6, 2)]
    assert weights() == weights(undisturbed)


@pytest.mark.parametrize(
    ("script", "given", "missing"),
    [
        ("one_host.sh", "", "CPUS: or GPUS"),
        ("hosts_by_file.sh", "CPUS HOSTS", "HOST:"),
        ("hosts_by_file.sh", "CPUS HOST", "HOSTS:"),
        ("hosts_by_torchrun.sh", "CPUS HOSTS HOST", "MASTER_ADDR:"),
        ("hosts_by_torchrun.sh", "HOSTS HOST MASTER_ADDR", "CPUS: or GPUS"),
    ],
)
def test_a_script_names_the_variable_that_it_lacks(script, given, missing):
    variables = {"PATH": os.defpath, **dict.fromkeys(given.split(), "1")}
    ended = subprocess.run([SCRIPTS / script, "x"], env=variables, capture_output=True, text=True)
    assert ended.returncode == 1
    assert missing in ended.stderr
