"""Ranks that serve one test after another: most of a tiny run's time goes on torch's cold caches.

A test whose run fails on purpose, or that changes the process, needs new ones from `on_ranks`.
"""

import os
import pickle
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Client, Connection

from tests.ranks import on_ranks

_PATIENCE, _A_DAY = 300, 86400
_kept = {}


def on_kept_ranks(world_size, function, *arguments):
    """As `on_ranks`. If a rank fails, the next call gets new ones."""
    ranks = _kept.pop(world_size, None) or _Ranks(world_size)
    results = ranks.call(function, arguments)
    _kept[world_size] = ranks
    return results


def dismiss():
    while _kept:
        _kept.popitem()[1].end()


class _Ranks:
    def __init__(self, world_size):
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
            server.bind(address := f"{folder}/socket")
            server.listen()
            server.settimeout(_PATIENCE)
            thread = ThreadPoolExecutor(1)
            self._ending = thread.submit(on_ranks, world_size, _serve, address, timeout=_A_DAY)
            thread.shutdown(wait=False)
            lines = [Connection(server.accept()[0].detach()) for _ in range(world_size)]
        _, self._pids, self._lines = zip(
            *sorted((*each.recv(), each) for each in lines), strict=True
        )

    def call(self, function, arguments):
        try:
            for line in self._lines:
                line.send_bytes(pickle.dumps((os.getcwd(), function, arguments)))
            return [_answer(line) for line in self._lines]
        except BaseException as error:
            if not isinstance(error, EOFError | ConnectionError):
                for pid in self._pids:
                    os.kill(pid, signal.SIGKILL)
            self.end()  # It raises with the rank's traceback.
            raise

    def end(self):
        for line in self._lines:
            line.close()
        self._ending.result()


def _answer(line):
    assert line.poll(_PATIENCE), f"ranks hung for {_PATIENCE} s"
    return pickle.loads(line.recv_bytes())


def _serve(address):
    line = Client(address)
    line.send((int(os.environ["RANK"]), os.getpid()))
    while call := _next_call(line):
        folder, function, arguments = pickle.loads(call)
        os.chdir(folder)
        line.send_bytes(pickle.dumps(function(*arguments)))


def _next_call(line):
    with suppress(EOFError):
        return line.recv_bytes()
