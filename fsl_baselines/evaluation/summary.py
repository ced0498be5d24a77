"""The results under a folder as a paper's table: summary.md, summary.csv, summary.tex and summary.png."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from datamodules.system.atomic import atomic_write, write_text
from datamodules.system.errors import UserError, first_few
from datamodules.system.outputs import Row, table, write_csv
from fsl_baselines.evaluation.interval import Score
from fsl_baselines.evaluation.pooling import Cell, Method, Setting, cells_of
from fsl_baselines.evaluation.result import EPISODES, RESULTS, Result

Cells = dict[tuple[Method, Setting], Cell]
_INTERVALS = "± is the 95% interval over n training seeds or, where no n is given, over episodes."
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"} | {each: f"${each}$" for each in "<>|"}


def summarise(root: Path, folder: Path, reference: str | None = None) -> str:
    """Writes the four files to `folder`, and returns the Markdown.

    Differences are from the first method whose name starts with `reference` or, without one, from the first of all.
    """
    files = (file.with_name(RESULTS) for file in root.rglob(EPISODES))
    # In the order in which they finished, which is the sweep's own.
    finished = sorted(filter(Path.exists, files), key=lambda file: file.stat().st_mtime_ns)
    if not (cells := cells_of([Result.read(file.parent) for file in finished])):
        raise UserError(f"There are no results under {root}. Give the output_dir of a sweep, or a folder of runs.")
    names = list(dict.fromkeys(method.name for method, _ in cells))
    if reference and not any(name.startswith(reference) for name in names):
        raise UserError(f"No method starts with reference={reference}. Choose from: {first_few(names)}.")

    tables, differences = {}, dict[tuple[Method, Setting], Score]()
    for pretrained, title in ((False, "Trained from scratch"), (True, "On a pretrained backbone")):
        if own := {key: cell for key, cell in cells.items() if key[0].pretrained == pretrained}:
            first = min((method for method, _ in own), key=lambda method: not method.name.startswith(reference or ""))
            tables[f"{title}: accuracy (%)"] = _pivoted({key: _shown(cell) for key, cell in own.items()})
            paired = {
                (method, setting): gap
                for (method, setting), cell in own.items()
                if method != first and (first, setting) in own and (gap := cell.minus(own[first, setting]))
            }
            if paired:
                tables[f"{title}: minus {first.name}, on the same episodes"] = _pivoted(paired)
            differences |= paired

    text = "\n\n".join([*(f"{title}\n\n{table(rows[0], rows[1:])}" for title, rows in tables.items()), _INTERVALS])
    write_text(folder / "summary.md", text + "\n")
    write_text(folder / "summary.tex", "\n".join(_latex(title, rows) for title, rows in tables.items()))
    _write_csv(cells, differences, root, folder / "summary.csv")
    _plot(cells, folder / "summary.png")
    return text


def _shown(cell: Cell) -> str:
    return f"{cell.accuracy()}" + f" (n={cell.seeds})" * (cell.seeds > 1)


def _pivoted(values: dict[tuple[Method, Setting], str] | dict[tuple[Method, Setting], Score]) -> list[Row]:
    """A header of settings, and a row for each method."""
    methods, titles = dict.fromkeys(method for method, _ in values), _titles([setting for _, setting in values])
    rows: list[Row] = [[each.name, *(values.get((each, setting), "") for setting in titles)] for each in methods]
    return [["method", *titles.values()], *rows]


def _titles(settings: list[Setting]) -> dict[Setting, str]:
    """The dataset and the shots, and whatever else differs between the settings."""

    def parts(setting: Setting) -> list[str]:
        shape = setting.shape
        balance = f"Dirichlet({shape.concentration:g})" if shape.balance == "dirichlet" else shape.balance
        queries = f"{shape.way * shape.query} queries"
        return [setting.dataset, setting.split, f"{shape.way}-way", f"{shape.shot}-shot", queries, balance]

    columns = list(zip(*map(parts, settings), strict=True))
    shown = [at for at, column in enumerate(columns) if at in (0, 2, 3) or len({*column}) > 1]
    return {setting: " ".join(parts(setting)[at] for at in shown) for setting in settings}


def _latex(title: str, rows: list[Row]) -> str:
    """It needs the package booktabs."""

    def escaped(text: object) -> str:
        return re.sub(r"\s+", " ", str(text)).translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", rf"\caption{{{escaped(f'{title}. {_INTERVALS}')}}}", r"\centering"]
    lines += [rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _write_csv(cells: Cells, differences: dict[tuple[Method, Setting], Score], root: Path, file: Path) -> None:
    def row(method: Method, setting: Setting, cell: Cell) -> dict[str, object]:
        results, gap = list(cell.results.values()), differences.get((method, setting), ("", ""))
        return {
            "run": "; ".join(str(each.folder.relative_to(root)) for each in results),
            "method": method.name,
            "model": results[0].facts["model"],
            "pretrained": str(method.pretrained).lower(),
            "dataset": setting.dataset,
            "split": setting.split,
            **vars(setting.shape),
            "episodes": sum(len(each.episodes) for each in results),
            "seeds": cell.seeds,
            **dict(
                zip(("accuracy", "ci95", "paired_difference", "paired_ci95"), (*cell.accuracy(), *gap), strict=True)
            ),
        }

    rows = [row(*key, cell) for key, cell in cells.items()]
    write_csv(file, list(rows[0]), (list(each.values()) for each in rows))


def _plot(cells: Cells, path: Path) -> None:
    methods, titles = list(dict.fromkeys(method for method, _ in cells)), _titles([setting for _, setting in cells])
    figure = Figure(figsize=(9, 1.2 + 0.35 * len(methods) + 0.2 * len(titles)), layout="constrained")
    axes = figure.subplots()
    for setting, title in titles.items():
        scores = {methods.index(method): cell.accuracy() for (method, its), cell in cells.items() if its == setting}
        means, intervals = zip(*scores.values(), strict=True)
        axes.errorbar(means, list(scores), xerr=intervals, fmt="o", capsize=3, label=title.replace("$", r"\$"))
    axes.set_yticks(range(len(methods)), [method.name for method in methods], parse_math=False)
    axes.set(xlabel="accuracy (%), with its 95% interval", ylim=(len(methods) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center")
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)
