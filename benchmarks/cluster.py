"""Trees on a table that is larger than any Dask worker's memory limit, then without the cluster.

python benchmarks/cluster.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from unpooled import BoostedTrees, Federation, Horizontal

FILES, ROWS_A_FILE, COLUMNS = 12, 270_000, 40
WORKERS, LIMIT = 6, 900_000_000


def rows(count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, COLUMNS)).round(2)).add_prefix("x")
    return frame.assign(y=frame.x0 * frame.x1 + random.normal(size=count) > 0)


def peak(process: int) -> str:
    status = Path(f"/proc/{process}/status").read_text()
    return f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e6:,.0f} MB"


def main(home: Path) -> None:
    (folder := home / "partitions").mkdir()
    for file in range(FILES):
        rows(ROWS_A_FILE, file).to_parquet(folder / f"{file}.parquet")
    size = FILES * ROWS_A_FILE * COLUMNS * 8
    print(f"The table takes {size / 1e6:,.0f} MB, and a worker may use {LIMIT / 1e6:,.0f} MB.")
    silos = {"large": folder, "small": rows(1000, FILES)}
    with (
        LocalCluster(
            n_workers=WORKERS,
            memory_limit=LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
        Federation.local(silos, home / "parties", {"min_silos": 2}) as federation,
    ):
        config, trees = home / "parties" / "large" / "config.toml", []
        (silo,) = [p for p in psutil.Process().children() if str(config.parent) in p.cmdline()]
        plain = config.read_text()
        for line in (f'cluster = "{cluster.scheduler_address}"', "# no cluster"):
            config.write_text(f"{line}\n{plain}")
            began = time.monotonic()
            model = federation.fit(BoostedTrees("binary", n_estimators=5), Horizontal(label="y"))
            trees.append(model.model_dump_json(include={"trees", "binnings"}))
            print(f"{line}: {time.monotonic() - began:.0f} s, silo's peak {peak(silo.pid)}")
        print("Workers' peaks:", *client.run(lambda: peak(psutil.Process().pid)).values())
    assert trees[0] == trees[1]
    print("The trees are the same.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
