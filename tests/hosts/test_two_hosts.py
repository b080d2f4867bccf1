"""The multi-host scripts on two hosts, each a network namespace, joined by a virtual cable."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.hosts.experiment import (
    SCRIPTS,
    as_task,
    enter_host_and_run,
    moved_aside,
    starts,
    weights,
)


def ip(command, check=True):
    return subprocess.run(["ip", *command.split()], capture_output=True, text=True, check=check)


class Network:
    """Two hosts and a switch. Nothing is added to this machine's own network."""

    def __init__(self):
        self.switch, *self.hosts = (f"modmap-{os.getpid()}-{name}" for name in ("switch", 0, 1))
        self._cables = 0

    def build(self):
        ip(f"netns add {self.switch}")
        ip(f"-n {self.switch} link add name switch up type bridge")
        for host in (0, 1):
            self.bring_up(host)

    @staticmethod
    def address(host):
        return f"192.0.2.{host + 1}"

    def bring_up(self, host):
        """A new network stack at the host's old addresses, as after a reboot."""
        name, self._cables = self.hosts[host], self._cables + 1
        port = f"port{self._cables}"
        ip(f"netns add {name}")
        ip(
            f"-n {name} link add name eth0 address 02:00:00:00:00:0{host + 1} type veth "
            f"peer name {port} netns {self.switch}"
        )
        ip(f"-n {self.switch} link set dev {port} master switch up")
        ip(f"-n {name} address add {self.address(host)}/24 dev eth0")
        ip(f"-n {name} link set dev eth0 up")
        ip(f"-n {name} link set dev lo up")

    def lose(self, host, process):
        """The cable goes first, so the other host is told nothing."""
        ip(f"-n {self.hosts[host]} link delete dev eth0")
        process.kill()
        ip(f"netns delete {self.hosts[host]}")

    def on(self, host):
        """With a name that means loopback, as on a stock Debian host."""
        rename = 'hostname localhost && exec "$@"'
        return "ip", "netns", "exec", self.hosts[host], "unshare", "--uts", "sh", "-c", rename, "-"

    def remove(self):
        for name in (self.switch, *self.hosts):
            ip(f"netns delete {name}", check=False)


@pytest.fixture
def network():
    if not shutil.which("ip"):
        pytest.skip("network namespaces need the `ip` command (iproute2)")
    own = Network()
    try:
        try:
            own.build()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"can't make network namespaces: {error.stderr.strip()}")
        yield own
    finally:
        own.remove()


@pytest.mark.parametrize(("script", "lost"), [("hosts_by_torchrun.sh", 1), ("hosts_by_file.sh", 0)])
def test_a_host_is_lost_and_brought_back(
    network, processes, undisturbed, earlier_run, script, lost
):
    def start(host):
        variables = {"HOSTS": 2, "HOST": host, "CPUS": 1, "HOLD": "go"}
        variables |= {"MASTER_ADDR": network.address(0)} if "torchrun" in script else {}
        command = SCRIPTS / script, "opts.yaml", "--fresh"
        return processes.command(variables, *network.on(host), *command)

    hosts = [start(0), start(1)]
    processes.held()
    network.lose(lost, hosts[lost])
    network.bring_up(lost)
    Path("go").touch()
    hosts[lost] = start(lost)
    processes.expect(0, *hosts)
    assert moved_aside() == ["run.old"]
    assert starts() == [(0, 2), (6, 2)]
    assert weights() == weights(undisturbed)
    assert not list(Path().glob(".rendezvous/*"))


@pytest.mark.parametrize("way", ["tcp", "env", "srun"])
def test_ranks_meet_across_the_network(network, processes, undisturbed, way):
    def start(host):
        first, by_hand = network.address(0), {"RANK": host, "WORLD_SIZE": 2}
        nodes = {"SLURM_STEP_NODELIST": "192.0.2.[1-2]", "SLURM_STEP_NUM_NODES": 2}
        variables, *arguments = {
            "tcp": (by_hand, "rendezvous=tcp", f"rendezvous.host={first}"),
            "env": (by_hand | {"MASTER_ADDR": first, "MASTER_PORT": 29500},),
            "srun": (as_task(host, job=1, SLURM_LOCALID=0, **nodes),),
        }[way]
        return processes.fork(variables, enter_host_and_run, network.hosts[host], *arguments)

    processes.expect(0, start(1), start(0))
    assert weights() == weights(undisturbed)
