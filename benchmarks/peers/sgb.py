"""Time SecretFlow's vertical GBDT (SGB) with two parties on the benchmark table.

usage: sgb.py DATA_DIR [--schema ZPaillier|IPCL|OU] [--trees 2] [--mode production|debug]

production: one process per party, talking over loopback, without Ray.
debug: both parties in one process, one step after another, with no serialization.
Prints one JSON line. Times cover training (binning included), not imports, loading or key
generation. Run it in a loopback-only network namespace, or loopback_bytes means nothing.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import sys
import time
from importlib.metadata import version
from pathlib import Path

ADDRESSES = {"label": "127.0.0.1:21001", "feature": "127.0.0.1:21002"}


def loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[0]) for line in lines if line.strip()[:3] == "lo:")


def read(path: Path, labels: bool):
    import pandas as pd

    frame = pd.read_csv(path)
    return frame["y"].to_numpy(float) if labels else frame.filter(regex="^x").to_numpy(float)


def parameters(args) -> dict:
    return {
        "num_boost_round": args.trees,
        "max_depth": args.depth,
        "sketch_eps": 1 / args.bins,
        "objective": "logistic",
        "learning_rate": 0.3,
        "reg_lambda": 1.0,
        "gamma": 0.0,
        "tree_growing_method": "level",
        "enable_goss": False,
        "rowsample_by_tree": 1.0,
        "colsample_by_tree": 1.0,
        "batch_encoding_enabled": True,
        "enable_packbits": True,
        # The default (True) grows the first tree from local columns, with no encryption.
        "first_tree_with_label_holder_feature": False,
    }


def party(name: str, args, results) -> None:
    os.dup2(2, 1)  # the native libraries log to stdout
    import resource

    import secretflow as sf
    import spu
    from secretflow.data import FedNdarray, PartitionWay
    from secretflow.ml.boost.sgb_v import Sgb
    from sklearn.metrics import roc_auc_score

    if args.mode == "debug":
        sf.init(list(ADDRESSES), debug_mode=True, logging_level="warning")
    else:
        sf.init(
            ray_mode=False,
            cluster_config={
                "parties": {p: {"address": a} for p, a in ADDRESSES.items()},
                "self_party": name,
            },
            cross_silo_comm_backend=args.backend,
            # A million rows' gradients pass its default limit of 500 MB.
            cross_silo_comm_options={
                "timeout_in_ms": 3_600_000,
                "messages_max_size_in_bytes": 2**31 - 1,
            },
            logging_level="warning",
        )
    label, feature = sf.PYU("label"), sf.PYU("feature")
    heu = sf.HEU(
        {
            "sk_keeper": {"party": "label"},
            "evaluators": [{"party": "feature"}],
            "mode": "PHEU",
            "he_parameters": {
                "schema": args.schema,
                "key_pair": {"generate": {"bit_size": args.key_bits}},
            },
            "encoding": {
                "cleartext_type": "DT_I32",
                "encoder": "IntegerEncoder",
                "encoder_args": {"scale": 1},
            },
        },
        spu.FieldType.FM128,
    )
    own = label(read)(args.data / "label_holder.csv", False)
    partner = feature(read)(args.data / "feature_holder.csv", False)
    truth = label(read)(args.data / "label_holder.csv", True)
    x = FedNdarray({label: own, feature: partner}, PartitionWay.VERTICAL)
    y = FedNdarray({label: truth}, PartitionWay.VERTICAL)
    sf.wait([own, partner, truth, label(lambda: [1])().to(heu).encrypt()])

    marks = []

    def mark(*_) -> None:
        marks.append((time.perf_counter(), time.process_time(), loopback_bytes()))

    mark()
    model = Sgb(heu).train(parameters(args), x, y, dump_function=mark)
    mark()
    truth, score = sf.reveal([truth, model.predict(x)])
    results.put(
        {
            "party": name,
            "marks": marks,
            "rows": len(truth),
            "auc": roc_auc_score(truth, score),
            "rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }
    )
    sf.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--schema", default="ZPaillier")
    parser.add_argument("--key-bits", type=int, default=2048)
    parser.add_argument("--trees", type=int, default=2)
    parser.add_argument("--depth", type=int, default=5)
    parser.add_argument("--bins", type=int, default=32)
    parser.add_argument("--mode", choices=["production", "debug"], default="production")
    parser.add_argument("--backend", choices=["grpc", "brpc_link"], default="grpc")
    args = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    results = spawn.SimpleQueue()
    names = ["label"] if args.mode == "debug" else list(ADDRESSES)
    processes = [spawn.Process(target=party, args=(n, args, results), daemon=True) for n in names]
    for process in processes:
        process.start()
    while any(p.is_alive() for p in processes) and not any(p.exitcode for p in processes):
        time.sleep(0.2)
    if any(p.exitcode for p in processes):
        sys.exit("a party failed")
    reports = {r["party"]: r for r in (results.get() for _ in names)}

    marks = reports["label"]["marks"]
    wall = marks[-1][0] - marks[0][0]
    cpu = {n: r["marks"][-1][1] - r["marks"][0][1] for n, r in reports.items()}
    settings = {k: getattr(args, k) for k in ("schema", "key_bits", "mode", "backend")}
    line = {
        "peer": "secretflow-sgb",
        "version": {p: version(p) for p in ("secretflow", "sf-heu")},
        "settings": settings | parameters(args),
        "rows": reports["label"]["rows"],
        "wall_s": round(wall, 2),
        "cpu_s": round(sum(cpu.values()), 2),
        "wall_s_per_tree": round(wall / args.trees, 2),
        "cpu_s_per_tree": round(sum(cpu.values()) / args.trees, 2),
        "wall_s_each_tree": [round(b[0] - a[0], 2) for a, b in itertools.pairwise(marks[:-1])],
        "cpu_s_by_process": {n: round(s, 2) for n, s in cpu.items()},
        "peak_rss_mb": {n: r["rss_mb"] for n, r in reports.items()},
        "loopback_bytes": marks[-1][2] - marks[0][2],
        "train_auc": round(reports["label"]["auc"], 4),
    }
    print(json.dumps(line))


if __name__ == "__main__":
    main()
