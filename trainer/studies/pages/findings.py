"""findings.json: what the output stage saw of the final model, kept so the page can be redrawn."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any

from trainer.store.files import digest
from trainer.studies.pages.charts import scatter_chart
from trainer.studies.pages.rendering import write_whole

NAME = "findings.json"
_MOST_CLASSES = 16

_log = logging.getLogger("modmap")


def keep_findings(folder: Path, findings: dict[str, Any]) -> None:
    write_whole(folder / NAME, json.dumps({**findings, "checksum": digest(findings)}) + "\n")


def findings_section(folder: Path, step: int) -> dict[str, Any] | None:
    """None if there are none for this step: the run may have been made longer since."""
    try:
        findings = json.loads((folder / NAME).read_bytes())
        is_whole = isinstance(findings, dict) and findings.pop("checksum", 0) == digest(findings)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        is_whole = False
    if not is_whole:
        _log.warning("The report leaves out %s, which is damaged.", folder / NAME)
    if not is_whole or findings["step"] != step:
        return None
    if "confusion" in findings:
        findings["matrix"] = _matrix(findings["confusion"], findings["classes"])
    scatters = findings.get("predicted_against_true", {}).items()
    findings["charts"] = [scatter_chart(title, points) for title, points in scatters if points]
    return findings


def _matrix(confusion: list[list[int]], names: dict[str, str]) -> dict[str, Any]:
    """From (true, predicted, count). Of many classes, it keeps those that are mixed up most."""
    counts = Counter({(true, predicted): count for true, predicted, count in confusion})
    totals: Counter[int] = Counter()
    for (true, _), count in counts.items():
        totals[true] += count
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair]))
    seen = list(dict.fromkeys(label for pair in pairs for label in pair))
    kept = sorted(seen[:_MOST_CLASSES])
    rows = [
        {
            "name": names[str(true)],
            "total": totals[true],
            "right": counts[true, true],
            "cells": [counts[true, predicted] for predicted in kept],
        }
        for true in kept
    ]
    wrong = sum(count for (true, predicted), count in counts.items() if true != predicted)
    return {"rows": rows, "classes": len(seen), "wrong": wrong}
