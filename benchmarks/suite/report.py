"""The results as Markdown tables and a chart."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from suite.cases import CASES, Figures

_COLUMNS = {name: case.title for name, case in CASES.items()} | {"peak_mib": "peak memory, MiB", "load_s": "load, s"}


@dataclass
class Result:
    """All that was measured on one model."""

    model: str
    weight_bytes: int  # What one decode step must read.
    runs: dict[str, list[Figures]] = field(default_factory=dict)  # By contender.
    bandwidths: list[float] = field(default_factory=list)  # GB/s, once a round.
    divergences: dict[str, float] = field(default_factory=dict)

    def median(self, contender: str, column: str) -> float | None:
        values = [run[column] for run in self.runs.get(contender, []) if column in run]
        return statistics.median(values) if values else None


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    titles = list(header)
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (titles, ["---"] * len(titles), *rows))


def lead(ours: Sequence[Figures], theirs: Sequence[Figures], case: str) -> float:
    """The median of our rate over theirs, run by run."""
    return statistics.median(own[case] / other[case] for own, other in zip(ours, theirs, strict=True))


def rate_table(first: str, rates: Mapping[str, Sequence[Figures]], cases: Sequence[str]) -> str:
    """Each contender's median rates. A later one also gets the first's `lead` over it."""
    ours, rows = next(iter(rates.values())), []
    for name, runs in rates.items():
        rows.append([name])
        for case in cases:
            text = _rounded(statistics.median(run[case] for run in runs))
            rows[-1].append(f"**{text}**" if runs is ours else f"{text} ({lead(ours, runs, case):.2f}x)")
    return table([first, *(_COLUMNS[case] for case in cases)], rows)


def _rounded(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _cell(result: Result, contender: str, column: str) -> str:
    value, ours = result.median(contender, column), result.median("ortgen", column)
    if value is None or ours is None:
        return ""
    text = f"{value:.2f}" if column == "load_s" else _rounded(value)
    return f"**{text}**" if contender == "ortgen" else f"{text} ({ours / value:.2f}x)"


def tables(results: list[Result]) -> str:
    speeds = [
        [result.model if contender == "ortgen" else "", contender, *(_cell(result, contender, c) for c in _COLUMNS)]
        for result in results
        for contender in result.runs
    ]
    limits = []
    for result in results:
        reached = (result.median("ortgen", "decode") or 0) * result.weight_bytes / 1e9
        limit = statistics.median(result.bandwidths)
        cells = [f"{result.weight_bytes / 1e6:,.0f}", f"{reached:.1f}", f"{limit:.1f}", f"{reached / limit:.0%}"]
        kl = [f"{result.divergences[path]:.4f}" if result.divergences else "" for path in ("tuned", "stock")]
        limits.append([result.model, *cells, *kl])
    header = ["SmolLM2", "MB a token", "GB/s in decode", "GB/s measured", "share", "KL, tuned", "KL, stock"]
    return table(["SmolLM2", "library", *_COLUMNS.values()], speeds) + "\n\n" + table(header, limits)


def draw_chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    colours = {"ortgen": "#d95f02", "onnxruntime-genai": "#7570b3", "llama.cpp": "#1b9e77", "OpenVINO GenAI": "#666666"}
    shown = ["decode", "prefill"]
    figure = Figure(figsize=(9, 1.2 + 0.7 * len(results)), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
        for place, (contender, colour) in enumerate(colours.items()):
            rates = [result.median(contender, name) or 0 for result in results]
            rows = [-row - 0.22 * (place - 1.5) for row in range(len(results))]
            bars = axes.barh(rows, rates, 0.2, color=colour, label=contender if name == shown[0] else None)
            axes.bar_label(bars, [f"{rate:,.0f}" if rate else "" for rate in rates], fontsize=8, padding=2)
        axes.set_title(f"{CASES[name].title}, tokens/s", fontsize=10)
        axes.set_yticks([-row for row in range(len(results))], [result.model for result in results])
        axes.set_xticks([])
        axes.margins(x=0.18)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(colours), frameon=False)
    figure.savefig(path, dpi=110)
