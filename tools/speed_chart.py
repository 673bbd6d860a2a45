"""Draw docs/speed.png from the tables in docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CASE_LABELS = {
    "random[]": "random",
    "standard_normal[]": "normal",
    "standard_exponential[]": "exponential",
    "gamma[2.5, 2.0]": "gamma(2.5)",
    "beta[2.0, 5.0]": "beta(2, 5)",
    "poisson[4.0]": "Poisson(4)",
    "integers[0, 1000]": "integers",
    "select/permutation": "permutation",
    "rejection/mixture": "rejection sampling",
    "estimate/expectation by importance sampling": "importance sampling",
}
HEADING_LABELS = {"Over NumPy": "over NumPy", "10^6": "over the fastest peer"}
BAR_HEIGHT = 0.4


def parse_rows(markdown: str) -> dict[str, dict[str, str]]:
    """Map each case name to its cells, keyed by heading, for the tables that have both ratios."""
    rows = {}
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        headings, _, *body = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        if HEADING_LABELS.keys() <= set(headings):
            for cells in body:
                rows[cells[0].removeprefix("family/")] = dict(zip(headings, cells, strict=True))
    return rows


def main() -> None:
    rows = parse_rows((DOCS_DIRECTORY / "benchmarks.md").read_text())
    figure, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for series_index, (heading, label) in enumerate(HEADING_LABELS.items()):
        ratios = [float(rows[name][heading]) for name in CASE_LABELS]
        positions = [index + (series_index - 0.5) * BAR_HEIGHT for index in range(len(ratios))]
        bars = ax.barh(positions, ratios, BAR_HEIGHT, label=label)
        ax.bar_label(bars, fmt="%.1f", padding=2, fontsize="small")
    ax.set(xscale="log", xlim=(1, 150), xlabel="times as fast (one AVX-512 core, 10^6 values)")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(CASE_LABELS)), CASE_LABELS.values())
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    figure.savefig(DOCS_DIRECTORY / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
