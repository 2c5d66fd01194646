"""Prints results as a Markdown table, a row at a time."""

import statistics
from dataclasses import dataclass

from bench.contenders import Figures

BASELINE = "onnxruntime"
Results = dict[str, Figures]


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    higher_is_better: bool = False


METRICS = {
    "latency": Metric("p50_ms", "Median latency, ms"),
    "p99": Metric("p99_ms", "99th percentile of latency, ms"),
    "rate": Metric("requests_per_s", "Requests a second", higher_is_better=True),
    "first": Metric("first_result_ms", "Time to the first result, ms"),
    "memory": Metric("peak_memory_mib", "Growth of peak memory, MiB"),
}


def row(cells: list[str]) -> str:
    return "| " + " | ".join([cells[0].ljust(22), *(cell.rjust(19) for cell in cells[1:])]) + " |"


def heading(metric: Metric, contenders: list[str]) -> str:
    caption = f"\n{metric.title}. In brackets: how many times better than {BASELINE}.\n"
    return "\n".join([caption, row(["", *contenders]), row(["-" * 22, *("-" * 18 + ":" for _ in contenders)])])


def advantage(metric: Metric, results: Results, name: str) -> float | None:
    ours, theirs = results[name].get(metric.key), results.get(BASELINE, {}).get(metric.key)
    if name == BASELINE or not ours or not theirs:
        return None
    return float(ours / theirs if metric.higher_is_better else theirs / ours)


def cell(metric: Metric, results: Results, name: str) -> str:
    figures = results[name]
    if "error" in figures:
        return "failed"
    value, ratio = figures[metric.key], advantage(metric, results, name)
    text = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    if ratio:
        text += f" ({ratio:.2f})"
    if not figures["correct"]:
        text += " WRONG" if figures["max_error"] is None else f" off by {figures['max_error']:.2g}"
    return text


def result_row(metric: Metric, workload: str, results: Results) -> str:
    return row([workload, *(cell(metric, results, name) for name in results)])


def mean_row(metric: Metric, group: str, members: list[Results]) -> str:
    """A contender that failed on any member gets no mean."""

    def mean(name: str) -> str:
        ratios = [ratio for results in members if (ratio := advantage(metric, results, name))]
        return f"({statistics.geometric_mean(ratios):.2f})" if len(ratios) == len(members) else ""

    return row([f"*{group}, geometric mean*", *map(mean, members[0])])
