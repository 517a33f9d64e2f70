"""Jobs side by side neither mix nor pile up. benchmarks/load.py is the long form."""

from itertools import accumulate

import pandas as pd
from crowd import AT_ONCE, crowd, usage
from deployment import until
from faults import await_hold, cue, rigged, start


def test_jobs_side_by_side_keep_apart_and_leave_nothing_behind(tmp_path):
    with crowd(tmp_path, silos=3) as (site, run):
        warm, silo = run(10), usage(site, "silo0")
        later = run(25)
        events = [entry["event"] for entry in site.audit("coordinator")]
        running = accumulate((event == "attempted") - (event == "ended") for event in events)
        assert 1 < max(running) <= AT_ONCE
        assert events.count("attempted") == 35
        # Pools grow to the busiest moment. A thread or a file left by each job would be 25.
        assert later.threads < warm.threads + 20
        assert later.files < warm.files + 10
        assert later.megabytes < min(warm.megabytes + 30, 500)
        until(lambda: usage(site, "silo0").threads < silo.threads + 10, seconds=30)
        assert usage(site, "silo0").files < silo.files + 10


def test_a_silo_gives_back_the_memory_of_a_cancelled_job(tmp_path):
    tables = dict.fromkeys(["bank", "bureau"], pd.DataFrame({"x": [1.0]}))
    with rigged(tmp_path, tables) as site, site.analyst() as federation:
        before = usage(site, "bank").megabytes
        with cue(site, "hoard", "bank"):
            job = start(federation)
            await_hold(site, "bank")
            assert usage(site, "bank").megabytes > before + 400
            job.cancel()
        until(lambda: usage(site, "bank").megabytes < before + 200, seconds=20)
