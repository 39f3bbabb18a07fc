"""Searched families against stock networks, all trained with the default recipe and the same learning-rate tuning.

One search gives two families: its winner's, and its most accurate finalist's. Each network's rate is the best of a few
short runs, by validation accuracy, on a grid that grows until the best is inside it. The best stock network is chosen
on validation too, and so is the member set against it: the quickest that matches it, or else the most accurate.
`ratio` is the stock network's training time over that member's; `matched` says whether it also matched on the test
split. The same command resumes.
"""

from functools import cache
from pathlib import Path

import common

from nas import UserError, api

STOCK = ("resnet18-d", "efficientnet-b0", "efficientnetv2-b0", "timm:mobilenetv3_large_100")
MOST_RATES = 6


def train_tuned(name, arch, arguments, resolution):
    def train(epochs, rate):
        out = arguments.work / f"{name.replace(':', '-')} {epochs} {rate}"
        return api.train(arch, arguments.data, out=out, resolution=resolution, epochs=epochs, learning_rate=rate).record

    @cache
    def tuning_accuracy(rate):
        try:
            return train(arguments.tuning_epochs, rate).history[-1].validation_accuracy
        except UserError as error:  # diverged
            common.note(error)
            return 0

    rates = sorted(arguments.rates)
    while (rate := max(rates, key=tuning_accuracy)) in (rates[0], rates[-1]) and len(rates) < MOST_RATES:
        rates = sorted([*rates, round(rate / 3 if rate == rates[0] else rate * 3, 5)])
    record = train(arguments.epochs, rate)
    row = {
        "test_accuracy": record.test_accuracy,
        "validation_accuracy": record.history[-1].validation_accuracy,
        "seconds": record.seconds,
        "params": record.params,
        "learning_rate": rate,
    }
    common.note(name, row)
    return row


def plot(families, stock, result, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(9, 4.2), layout="constrained")
    titles = {"seconds": f"seconds to train {result['epochs']} epochs", "params": "parameters"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        groups = [(rows, "o-", f"family of the {origin}") for origin, rows in families.items()]
        for rows, style, label in (*groups, (stock, "s", "stock networks")):
            points = [(row[key], 100 * row["test_accuracy"]) for row in rows.values()]
            axes.plot(*zip(*points, strict=True), style, label=label)
            for name, point in zip(rows, points, strict=True):
                text = name.split()[-1].removeprefix("timm:").removesuffix("_large_100")
                is_crowded = rows is stock and any(0 < other[1] - point[1] < 2 for other in points)
                offset = (0, -13 if is_crowded else 6)
                axes.annotate(text, point, xytext=offset, textcoords="offset points", ha="center", fontsize=8)
        axes.set(xlabel=title, xscale="log")
        axes.margins(0.18)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("test accuracy, %")
    figure.axes[0].xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(
        f"On {result['conditions']['device_name']}. The search itself took {result['search_seconds']:.0f} s",
        fontsize=10,
    )
    figure.savefig(path, dpi=110)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--run", type=Path, default=Path("results/runs/showcase"), help="the search, made if absent")
    parser.add_argument("--search-time", type=float, default=480, help="seconds")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--tuning-epochs", type=int, default=2)
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[0.007, 0.02, 0.06], help="for 256 pictures an update"
    )
    parser.add_argument("--stock", nargs="+", default=STOCK)
    parser.add_argument("--work", type=Path, default=Path("results/models/showcase"))
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    common.quiet()

    is_new = not (arguments.run / "run.json").exists()
    search = api.search(arguments.data, out=arguments.run, time=arguments.search_time if is_new else None)
    picks = {"winner": search, "most accurate finalist": api.show(arguments.run, w=0, v=0)}
    families = {
        origin: {
            f"{origin} {size}": train_tuned(network.name, network, arguments, network.resolution)
            for size, network in api.scale(pick).sizes.items()
        }
        for origin, pick in picks.items()
    }
    family = {name: row for rows in families.values() for name, row in rows.items()}
    stock = {name: train_tuned(name, name, arguments, search.winner.resolution) for name in arguments.stock}

    rival = max(stock, key=lambda name: stock[name]["validation_accuracy"])
    matching = [size for size in family if family[size]["validation_accuracy"] >= stock[rival]["validation_accuracy"]]
    most_accurate = max(family, key=lambda size: family[size]["validation_accuracy"])
    member = min(matching, key=lambda size: family[size]["seconds"], default=most_accurate)
    result = {
        "ratio": stock[rival]["seconds"] / family[member]["seconds"],
        "params_ratio": stock[rival]["params"] / family[member]["params"],
        "matched": family[member]["test_accuracy"] >= stock[rival]["test_accuracy"],
        "member": member,
        "best_stock": rival,
        "search_seconds": search.record.seconds,
        **{name: getattr(arguments, name) for name in ("epochs", "tuning_epochs", "rates")},
        "family": family,
        "stock": stock,
        "conditions": common.conditions(),
    }
    if arguments.plot:
        plot(families, stock, result, arguments.plot)
    lines = [
        f"{name:28} {r['test_accuracy']:.1%}  {r['seconds']:5.0f} s  {r['params']:>11,}"
        for name, r in (family | stock).items()
    ]
    lines.append(
        f"{member} {'matches' if result['matched'] else 'does not match'} {rival}, with {result['ratio']:.1f}x less "
        f"training time and {result['params_ratio']:.0f}x fewer parameters. "
        f"The search took {search.record.seconds:.0f} s"
    )
    common.finish(arguments, result, "\n".join(lines))


if __name__ == "__main__":
    main()
