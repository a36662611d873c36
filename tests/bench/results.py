"""Figures, kept in BUILD/bench so that a benchmark can be run in parts and reported as one."""

import json
import statistics
from typing import Callable, Mapping

from harness import BUILD

Figures = dict[str, float]


def load(benchmark: str) -> dict[str, Figures]:
    path = BUILD / "bench" / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(benchmark: str, subject: str, figures: Mapping[str, float],
           quietly: bool = False) -> None:
    for name in () if quietly else figures:
        print(f"{subject:12} {name:40} {figures[name]:12.6g}", flush=True)
    everything = load(benchmark)
    everything.setdefault(subject, {}).update(figures)
    (BUILD / "bench").mkdir(exist_ok=True)
    (BUILD / "bench" / f"{benchmark}.json").write_text(json.dumps(everything, indent=1))


def medians(prefix: str, runs: int, measure: Callable[[], Mapping[str, float]]) -> Figures:
    samples = [measure() for _ in range(runs)]
    return {f"{prefix}.{name}": statistics.median(sample[name] for sample in samples)
            for name in samples[0]}
