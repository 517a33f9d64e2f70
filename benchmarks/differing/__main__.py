"""python -m benchmarks.differing DATA_DIR [EXPERIMENT ...] [--seeds N] [--out DIR]

DATA_DIR holds two UCI data sets, with header rows: adult.csv.gz and heart/*.csv.
"""

import argparse
import time
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

EXPERIMENTS = ("rounds", "personal", "poison", "epsilon", "updates", "membership", "cost")


def run(name: str, data: Path, seeds: int | None, out: Path) -> None:
    experiment, began = import_module(f"{__package__}.{name}"), time.process_time()
    print(f"\n## {experiment.__doc__}")
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # many of these fits are meant to go badly
        rows = pd.DataFrame(
            {"seed": seed, **row}
            for seed in range(seeds or experiment.SEEDS)
            for row in experiment.measure(data, seed)
        )
    out.mkdir(parents=True, exist_ok=True)
    rows.to_csv(out / f"{name}.csv", index=False)
    if figure := experiment.show(rows):
        figure.savefig(out / f"{name}.png", dpi=90)
    print(f"{rows.seed.nunique()} seeds, {time.process_time() - began:.0f} CPU s.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiments", nargs="*", help=f"by default: {' '.join(EXPERIMENTS)}")
    parser.add_argument("--seeds", type=int, help="by default, each experiment's own number")
    parser.add_argument("--out", type=Path, default=Path("dist/differing"), help="plots and rows")
    args = parser.parse_args()
    if unknown := set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(EXPERIMENTS)}")
    for name in args.experiments or EXPERIMENTS:
        run(name, args.data, args.seeds, args.out)
