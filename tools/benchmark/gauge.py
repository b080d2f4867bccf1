"""A callback that notes, at each evaluation, what all the processes of a run hold."""

import json
import os
import time
from contextlib import suppress

import psutil


class Gauge:
    def on_evaluation(self, trainer, metrics):
        if trainer.rank != 0:
            return
        arrived, held = time.perf_counter(), []
        for process in psutil.Process(int(os.environ["GAUGE_BELOW"])).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                held.append((process.memory_info().rss, process.num_fds(), process.num_threads()))
        memory, files, threads = map(sum, zip(*held, strict=True))
        reading = {
            "step": trainer.step,
            "megabytes": memory / 2**20,
            "files": files,
            "processes": len(held),
            "threads": threads,
            "arrived": arrived,
            "left": time.perf_counter(),
        }
        with open("gauge.jsonl", "a") as file:
            print(json.dumps(reading), file=file)
