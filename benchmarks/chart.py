"""The comparison as bars."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure


def draw(rates: dict[tuple[int, str], float], title: str, path: Path) -> None:
    counts, names = sorted({count for count, _ in rates}), list(dict.fromkeys(name for _, name in rates))
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, count in zip(figure.subplots(1, len(counts), sharex=True, sharey=True), counts, strict=True):
        colours = ["#2f5fd0" if name.startswith("oodgate") else "#a2abbb" for name in names]
        axes.bar_label(
            axes.barh(names, [rates[count, name] for name in names], color=colours), fmt="{:,.0f}", padding=3
        )
        axes.set(
            title=f"{count} connections" if count > 1 else "1 connection", xticks=[], ylim=(len(names) - 0.5, -0.5)
        )
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Requests a second: {title}")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oodgate"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
