"""The GPU results as Markdown tables."""

import statistics
from collections import defaultdict

from suite.device_cases import ROWS
from suite.report import table

ORTGEN = "ortgen"


class Results:
    """By row and setting. Every setting but ORTGEN is one of onnxruntime-genai's."""

    def __init__(self, rows: list[str], settings: list[str]) -> None:
        self._rows, self._peers = rows, [name for name in settings if name != ORTGEN]
        self.rates: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.failures: dict[tuple[str, str], str] = {}
        self.notes: dict[str, None] = {}  # In order, each once.

    def tables(self, *, judged: bool) -> str:
        """Unless `judged`, the bars are shown with no verdict."""
        header = ["tokens a second", "ortgen", "onnxruntime-genai at its best", "ratio", "bar on an H100", "met"]
        parts = [table(header, [self._comparison(row, judged) for row in self._rows])]
        if self._peers:
            cells = [[ROWS[row].case.title, *(self._cell(row, name) for name in self._peers)] for row in self._rows]
            parts.append(table(["onnxruntime-genai", *self._peers], cells))
        failures = [
            f"{name} failed at {ROWS[row].case.title}: {' '.join(error.split())[-300:]}"
            for (row, name), error in self.failures.items()
        ]
        return "\n\n".join([*parts, "\n".join(f"- {line}" for line in [*self.notes, *failures])])

    def _median(self, row: str, name: str) -> float:
        """0 if it never ran."""
        return statistics.median(self.rates[row, name] or [0])

    def _cell(self, row: str, name: str) -> str:
        return f"{rate:,.0f}" if (rate := self._median(row, name)) else "failed" if (row, name) in self.failures else ""

    def _comparison(self, row: str, judged: bool) -> list[str]:
        bars, ours = ROWS[row], self._median(row, ORTGEN)
        theirs, best = max(((self._median(row, name), name) for name in self._peers), default=(0.0, ""))
        least = bars.rate or (bars.ratio or 0) * theirs
        return [
            bars.case.title,
            f"**{self._cell(row, ORTGEN)}**",
            f"{theirs:,.0f} ({best})" if theirs else "failed" if self._peers else "",
            f"{ours / theirs:.2f}x" if ours and theirs else "",
            f"{bars.rate:,}" if bars.rate else f"{bars.ratio}x",
            ("yes" if ours >= least else "no") if judged and least else "",
        ]
