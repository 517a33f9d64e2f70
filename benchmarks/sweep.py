"""Time every feature over real processes, through Python and the command line. Linux only.

usage: sweep.py WORK_DIR [--shapes 1000x20 adult ...] [--only open-trees ...] [--no-cli]
                [--real DATA_DIR] [--limit SECONDS] [--slow-links]

A shape is ROWSxCOLUMNS of workload.py's table, or a public table in DATA_DIR. 1,000,000 rows of
1,000 columns need about 20 GB, so the default shapes stop short of that. One federation runs all
of a shape's features: only `read` parses the files, and the command line connects to it. CPU
seconds are those of all processes, and the peak is the largest server's, or what the analyst's
Python grew by. The ratios are the estimate over what was measured.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import tomli_w
from pydantic.alias_generators import to_snake
from slow_link import slow_links
from workload import table

import unpooled as up
from unpooled.specs.strategies import FedAvg, FedSGD, NeuralNetwork

SHAPES = ["1000x20", "100000x20", "1000000x20", "1000x1000", "100000x1000"]
REAL = {  # the separator, the label, and what no model should see
    "adult": (",", "income", []),
    "bank-full": (";", "y", []),
    "credit_default": (",", "default payment next month", ["ID"]),
}
SEALED, OPEN = up.Vertical(id="id", label="y"), up.Vertical(id="id", label="y", disclosure="open")
ROWS = up.Horizontal(label="y", exclude=["id"])


class Case(NamedTuple):
    data: up.Vertical | up.Horizontal
    command: str = "fit JOB"  # MODEL is the file of the model that it `needs`
    call: Callable | None = None  # of the federation and that model; by default, the fit
    needs: str = ""
    fit: dict = {}


def cases(frame: pd.DataFrame, files: dict) -> dict[str, Case]:
    def trees(count: int) -> dict:
        return {"spec": up.BoostedTrees("binary", n_estimators=count)}

    def scoring(needs: str) -> Case:
        command = "predict JOB train --model MODEL --out scores.csv"
        return Case(SEALED, command, lambda f, model: f.predict(model, "train"), needs)

    def alone(command: str, call: Callable) -> Case:
        return Case(ROWS, command, lambda _, model: call(model), "trees")

    words = [name for name in frame.columns[1:] if frame[name].dtype.kind not in "if"]
    levels = {name: sorted(set(frame[name].dropna())) for name in words}
    numbers = frame.drop(columns=["id", "y", *words], errors="ignore")
    bounds = {name: (column.min(), column.max()) for name, column in numbers.items()}
    private, own = {"privacy": up.Privacy(1, levels=levels, bounds=bounds)}, files["s0"]
    linear, network = {"spec": up.LinearModel("binary")}, {"spec": NeuralNetwork("binary")}
    return {
        "read-columns": Case(SEALED, "", lambda f, _: f.estimate(linear["spec"], SEALED)),
        "align": Case(SEALED, "align JOB", lambda f, _: f.align(SEALED)),
        "evidence": Case(SEALED, "evidence JOB", lambda f, _: f.evidence(SEALED)),
        "correlations": Case(SEALED, "correlations JOB", lambda f, _: f.correlations(SEALED)),
        "open-trees": Case(OPEN, fit=trees(2)),
        "open-scoring": scoring("open-trees"),
        "sealed-trees": Case(SEALED, fit=trees(1)),
        "sealed-scoring": scoring("sealed-trees"),
        "vertical-linear": Case(SEALED, fit=linear),
        "linear-scoring": scoring("vertical-linear"),
        "scorecard": Case(SEALED, fit={"spec": up.Scorecard()}),
        "points": Case(
            SEALED,
            "points JOB train --model MODEL --out points.csv",
            lambda f, model: f.points(model, "train"),
            "scorecard",
        ),
        "read-rows": Case(ROWS, "", lambda f, _: f.estimate(linear["spec"], ROWS)),
        "describe": Case(ROWS, "describe JOB", lambda f, _: f.describe(ROWS)),
        "linear": Case(ROWS, fit=linear),
        "paillier-linear": Case(
            up.Horizontal(**dict(ROWS) | {"aggregation": "paillier"}), fit=linear
        ),
        "trees": Case(ROWS, fit=trees(10)),
        "forest": Case(ROWS, fit={"spec": up.RandomForest("binary", n_estimators=5)}),
        "averaging": Case(ROWS, fit=linear | {"strategy": FedAvg(rounds=5)}),
        "network": Case(ROWS, fit=network | {"strategy": FedAvg(rounds=2, epochs=1)}),
        "private-trees": Case(ROWS, fit=trees(10) | private),
        "private-linear": Case(ROWS, fit=linear | private | {"strategy": FedSGD(rounds=10)}),
        "evaluate": Case(
            ROWS, "evaluate JOB --model MODEL", lambda f, model: f.evaluate(model, "test"), "trees"
        ),
        "personalise": Case(
            ROWS, "personalise JOB --model MODEL", lambda f, m: f.personalise(m, 10), "trees"
        ),
        "cluster": Case(ROWS, "cluster JOB", lambda f, _: f.cluster(ROWS, 4)),
        "predict": alone(f"predict MODEL {own} --out scores.csv", lambda m: m.predict(own)),
        "exports": alone("", lambda model: (model.to_xgboost(), model.to_lightgbm())),
        "report": alone("report MODEL", lambda model: model.report("report.html")),
    }


def prepare(shape: str, real: Path | None) -> tuple[pd.DataFrame, dict]:
    """A quarter of the columns at the label holder, or a third of the rows at each silo."""
    if shape in REAL:
        separator, label, unused = REAL[shape]
        frame = pd.read_csv(real / f"{shape}.csv.gz", sep=separator, skipinitialspace=True)
        frame = frame.drop(columns=unused).replace({"?": None, "unknown": None})
        frame.insert(0, "y", frame.pop(label))
        frame.insert(0, "id", [f"C{row}" for row in frame.index])
    else:
        frame = table(*map(int, shape.split("x")), seed=0)
    cut, suffix = 2 + frame.shape[1] // 4, "parquet" if frame.shape[1] > 100 else "csv"
    parts = {"bank": frame.iloc[:, :cut], "bureau": frame.drop(columns=frame.columns[1:cut])}
    parts |= {f"s{silo}": frame.iloc[silo::3] for silo in range(3)} | {"test": frame[:1000]}
    files = {name: Path(f"{shape}-{name}.{suffix}").resolve() for name in parts}
    for name, path in files.items():
        if path.exists():
            continue
        if suffix == "csv":
            pa.csv.write_csv(pa.Table.from_pandas(parts[name], preserve_index=False), path)
        else:
            parts[name].to_parquet(path, index=False, compression=None, use_dictionary=False)
    return frame, files


def by_command(case: Case, federation: up.Federation) -> None:
    job = {"connect": str(federation.folder), "evaluation": {"dataset": "test"}}
    job |= {"clustering": {"clusters": 4}, "personalise": {"max_rounds": 10}}
    if case.fit:
        job = {"connect": job["connect"]}
    for role, given in {"data": case.data, **case.fit}.items():
        settings = given.model_dump(mode="json", exclude_defaults=True)
        if role == "strategy":
            settings["kind"] = given.kind
        job[role if role in ("strategy", "privacy") else to_snake(type(given).__name__)] = settings
    Path("job.toml").write_text(tomli_w.dumps(job))
    words = case.command.replace("JOB", "job.toml").replace("MODEL", f"{case.needs}.json").split()
    done = subprocess.run(
        [sys.executable, "-m", "unpooled", *words], capture_output=True, text=True
    )
    if done.returncode:
        raise up.Error(done.stderr.strip())


def measure(work: Callable, federation: up.Federation, limit: int) -> dict:
    processes = [psutil.Process(), *psutil.Process().children()]
    log = federation.folder.parent / "coordinator" / "audit.jsonl"

    def cpu() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    def peak(process: psutil.Process) -> int:
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak
    own = peak(processes[0])  # the benchmark's own tables, more than the analyst's
    figures, logged, spent, started = {}, log.stat().st_size, cpu(), time.perf_counter()
    try:
        signal.alarm(limit)
        work()
    except KeyboardInterrupt as interrupt:  # which has cancelled the job
        if not interrupt.args:
            raise
        figures["note"] = f"stopped after {limit} s"
    except up.Error as error:
        figures["note"] = str(error)
    signal.alarm(0)
    entries = map(json.loads, log.read_bytes()[logged:].splitlines())
    return figures | {
        "wall_s": time.perf_counter() - started,
        "cpu_s": cpu() - spent,
        "traffic_mb": sum(entry.get("relayed_bytes", 0) for entry in entries) / 1e6,
        "peak_mb": max(peak(processes[0]) - own, *map(peak, processes[1:])) * 1024 / 1e6,
    }


def sweep(shape: str, chosen: dict[str, Case], silos: dict, sizes: dict, args):
    """Yields each case's figures."""
    models = {}

    def by_python(name: str, case: Case) -> None:
        if case.call:
            case.call(federation, models.get(case.needs))
        else:
            models[name] = federation.fit(data=case.data, **case.fit)

    with (
        slow_links() if args.slow_links else nullcontext() as meter,
        up.Federation.local(silos) as federation,
    ):
        if meter:
            meter.start()
        for name, case in chosen.items():
            if case.needs and case.needs not in models:
                continue
            if case.needs:
                models[case.needs].save(f"{case.needs}.json")
            told = sizes if "privacy" in case.fit else {}
            guess = federation.estimate(data=case.data, **case.fit, **told) if case.fit else None
            ways = {"python": lambda: by_python(name, case)}  # noqa: B023
            if case.command and not args.no_cli:
                ways["cli"] = lambda: by_command(case, federation)  # noqa: B023
            for way, work in ways.items():
                found = measure(work, federation, args.limit)
                if guess and way == "python" and "note" not in found:
                    found["time_ratio"] = guess.seconds / found["wall_s"]
                    found["cpu_ratio"] = guess.cpu_seconds / found["cpu_s"]
                    found["traffic_ratio"] = guess.bytes / 1e6 / found["traffic_mb"]
                yield {"feature": name, "shape": shape, "way": way} | found


def time_is_up(*_) -> None:
    raise KeyboardInterrupt("time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shapes", nargs="+")
    parser.add_argument("--only", nargs="+", help="features; the models they need are fitted too")
    parser.add_argument("--no-cli", action="store_true")
    parser.add_argument("--real", type=lambda path: Path(path).resolve(), help="the public tables")
    parser.add_argument("--limit", type=int, default=300, help="seconds for each case")
    parser.add_argument("--slow-links", action="store_true", help="100 Mbit/s and 40 ms")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    signal.signal(signal.SIGALRM, time_is_up)
    warnings.simplefilter("ignore")
    columns = [
        "wall_s",
        "cpu_s",
        "traffic_mb",
        "peak_mb",
        "time_ratio",
        "cpu_ratio",
        "traffic_ratio",
    ]
    print(f"{'feature':16}{'shape':15}{'way':7}", *(f"{name:>13}" for name in columns))
    for shape in args.shapes or [*SHAPES, *(REAL if args.real else ())]:
        frame, files = prepare(shape, args.real)
        every, sizes = cases(frame, files), {"rows": len(frame), "columns": frame.shape[1] - 2}
        del frame
        asked = {*(args.only or every), "read-columns", "read-rows"}
        asked |= {every[name].needs for name in asked}
        by_columns = {silo: files[silo] for silo in ("bank", "bureau")}
        by_rows = {f"s{s}": {"train": files[f"s{s}"], "test": files["test"]} for s in range(3)}
        for kind, silos in ((up.Vertical, by_columns), (up.Horizontal, by_rows)):
            chosen = {n: c for n, c in every.items() if n in asked and isinstance(c.data, kind)}
            for found in sweep(shape, chosen, silos, sizes, args) if len(chosen) > 1 else ():
                cells = (f"{found[c]:13.2f}" if c in found else " " * 13 for c in columns)
                head = f"{found['feature']:16}{shape:15}{found['way']:7}"
                print(head, *cells, found.get("note", ""), flush=True)
                with Path("sweep.jsonl").open("a") as kept:
                    print(json.dumps(found), file=kept)


if __name__ == "__main__":
    main()
