"""Time one job of Unpooled over real processes, with every protection on. Prints one JSON line.

usage: ours.py JOB DATA_DIR [--trees N] [--same-ids N] [--slow-links]

DATA_DIR is written by workload.py. `job_s` runs from submitting to holding the result, so it
includes reading the files, alignment, key generation and binning. `launch_s` is the start of the
federation before that. With --slow-links the job runs twice: on loopback for `compute_s`, then
through the proxy. `over_bound` is that time over the largest of its three bounds. Linux only.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from peers.paillier_peers import best_us
from slow_link import Meter, slow_links

from unpooled import BoostedTrees, Federation, Horizontal, LinearModel, Vertical

meter: Meter | None = None  # while the links are slow


def by_columns(data: Path) -> dict:
    return {"bank": data / "label_holder.csv", "bureau": data / "feature_holder.csv"}


def by_rows(data: Path) -> dict:
    return {path.stem: path for path in sorted(data.glob("silo_*.csv"))}


def peak_megabytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


@contextmanager
def timing(figures: dict, federation: Federation):
    parties = {Path(child.cmdline()[-2]).name: child for child in psutil.Process().children()}

    def cpu() -> float:
        return sum(sum(party.cpu_times()[:2]) for party in parties.values())

    if meter:
        meter.start()
    started, spent = time.perf_counter(), cpu()
    yield
    figures["job_s"], figures["cpu_s"] = time.perf_counter() - started, cpu() - spent
    figures |= meter.bounds() if meter else {}
    figures["peak_mb"] = {name: peak_megabytes(party) for name, party in parties.items()}
    log = (federation.folder.parent / "coordinator" / "audit.jsonl").read_text().splitlines()
    ended = [entry for entry in map(json.loads, log) if entry["event"] == "ended"]
    figures["traffic_mb"] = ended[-1]["relayed_bytes"] / 1e6


@contextmanager
def launched(figures: dict, silos: dict, home: str | None = None):
    started = time.perf_counter()
    with Federation.local(silos, home) as federation:
        figures["launch_s"] = time.perf_counter() - started
        yield federation


def fit(figures: dict, silos: dict, spec, data):
    with launched(figures, silos) as federation, timing(figures, federation):
        return federation.fit(spec, data)


def vertical_trees(figures: dict, args, disclosure: str) -> None:
    spec = BoostedTrees("binary", n_estimators=args.trees, max_depth=5, max_bin=32, eta=0.3)
    fit(figures, by_columns(args.data), spec, Vertical(id="id", label="y", disclosure=disclosure))
    figures["s_per_tree"] = figures["job_s"] / args.trees
    figures["mb_per_tree"] = figures["traffic_mb"] / args.trees


def horizontal_trees(figures: dict, args) -> None:
    spec = BoostedTrees("binary", n_estimators=args.trees, max_depth=6, max_bin=256, eta=0.1)
    data, again = Horizontal(label="y", exclude=["id"]), {}
    with launched(figures, by_rows(args.data)) as federation:
        for each in (figures, again):  # The second job finds its tables read.
            with timing(each, federation):
                federation.fit(spec, data)
    figures["total_s"], figures["again_s"] = figures["launch_s"] + figures["job_s"], again["job_s"]


def horizontal_logistic(figures: dict, args) -> None:
    fit(figures, by_rows(args.data), LinearModel("binary"), Horizontal(label="y", exclude=["id"]))
    figures["total_s"] = figures["launch_s"] + figures["job_s"]


def vertical_logistic(figures: dict, args) -> None:
    fit(figures, by_columns(args.data), LinearModel("binary"), Vertical(id="id", label="y"))


def align(figures: dict, args) -> None:
    """The ids of psi_peers.py: as many as the table has rows, shuffled, half of them shared."""
    with (args.data / "label_holder.csv").open() as table:
        rows = args.same_ids or sum(1 for _ in table) - 1
    shift = 0 if args.same_ids else rows // 2
    with tempfile.TemporaryDirectory() as folder:
        silos = {
            name: {copy: Path(folder, f"{name}-{copy}.csv") for copy in ("first", "again")}
            for name in ("bank", "bureau")
        }
        for seed, copies in enumerate(silos.values()):
            ids = [f"C{number + seed * shift:09d}" for number in range(rows)]
            random.Random(seed).shuffle(ids)
            for path in copies.values():
                path.write_text("\n".join(["id", *ids, ""]))
        with launched(figures, silos) as federation:
            # The second job reads other files, but finds its code imported, as the peers do.
            for dataset, each in (("first", figures), ("again", again := {})):
                with timing(each, federation):
                    assert federation.align(Vertical(dataset, id="id")).matched == rows - shift
        figures["again_s"], figures["again_cpu_s"] = again["job_s"], again["cpu_s"]


def scoring(figures: dict, args, disclosure: str) -> None:
    """Full trees of depth 5. They are trained on 2,000 rows, which costs scoring nothing."""
    import pandas as pd

    files = by_columns(args.data)
    silos = {s: {"train": pd.read_csv(path, nrows=2000), "all": path} for s, path in files.items()}
    spec = BoostedTrees("binary", n_estimators=args.trees, max_bin=4, min_child_weight=0)
    with launched(figures, silos, args.home) as federation:
        if not meter:  # The slow links' run scores the same model.
            args.model = federation.fit(spec, Vertical(id="id", label="y", disclosure=disclosure))
        model = args.model
        with timing(figures, federation):
            ids = federation.predict(model, "all").index
        seconds = []
        for one in ids[:21]:
            started = time.perf_counter()
            federation.predict(model, "all", ids=[one])
            seconds.append(time.perf_counter() - started)
        figures["one_id_ms"] = 1000 * statistics.median(seconds)


def paillier(figures: dict, args) -> None:
    """As peers/paillier_peers.py. Sums are timed in Montgomery form, in which HEU too holds its
    ciphertexts, and then from and to the form on the wire."""
    from unpooled.crypto.paillier import Encryptor, PrivateKey, Slots, random_words

    key, count, slots = PrivateKey(2048), 4096, Slots(2048, 65)
    public, numbers = key.public, random_words(count, slots.count)
    plain = slots.pack(numbers)
    own, other = (Encryptor(either, 1_000_000) for either in (key, public))
    left, figures["encrypt_us"] = best_us(lambda: own.encrypt(plain), count)
    right, figures["public_encrypt_us"] = best_us(lambda: other.encrypt(plain), count)
    _, figures["wire_add_us"] = best_us(lambda: public.add([left, right]), count, runs=30)
    first, second = public.to_residues(left), public.to_residues(right)
    total, figures["add_us"] = best_us(
        lambda: public.ring.multiply(first.copy(), second), count, 30
    )
    total = public.from_residues(total[:512])
    found, figures["decrypt_us"] = best_us(lambda: key.decrypt(total), 512)
    assert (slots.unpack(found) == 2 * numbers[:512]).all()


JOBS = {
    "open-trees": lambda figures, args: vertical_trees(figures, args, "open"),
    "sealed-trees": lambda figures, args: vertical_trees(figures, args, "sealed"),
    "open-scoring": lambda figures, args: scoring(figures, args, "open"),
    "sealed-scoring": lambda figures, args: scoring(figures, args, "sealed"),
    "align": align,
    "paillier": paillier,
    "vertical-logistic": vertical_logistic,
    "horizontal-trees": horizontal_trees,
    "horizontal-logistic": horizontal_logistic,
}


def main() -> None:
    global meter
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--same-ids", type=int, help="align two identical sets of this size")
    parser.add_argument("--slow-links", action="store_true", help="100 Mbit/s and 40 ms")
    args, figures = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as args.home:
        JOBS[args.job](figures, args)
        if args.slow_links:
            figures = {"compute_s": figures["job_s"], "loopback": figures}
            with slow_links() as meter:
                JOBS[args.job](figures, args)
            bound = max(figures[name] for name in ("compute_s", "bytes_s", "round_trips_s"))
            figures["over_bound"] = figures["job_s"] / bound
    print(json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}))


if __name__ == "__main__":
    main()
