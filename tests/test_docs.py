"""The manual's code runs as it is printed, and its links lead somewhere.

A page runs top to bottom in a folder of made-up tables. A TOML block that begins with a file's name
is saved there, and any other must be part of a valid job file or config.
"""

import re
import runpy
import shlex
import tomllib
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest
from deployment import command
from warm import ROOT, forked_servers

from unpooled import Federation, Vertical
from unpooled.analyst.commands import drafting
from unpooled.analyst.commands.jobfile import JobFile
from unpooled.party.config import CoordinatorConfig, SiloConfig

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/*.md")
    for path in sorted(ROOT.glob(pattern))
]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
PROGRAMS = {"unpooled": "analyst", "unpooled-silo": "silo"}
TABLES = runpy.run_path(str(ROOT / "examples" / "tables.py"))

INSTALLS = "installs, as .ci/run does"
NOT_RUN = {  # by page, how a block or a command begins, and why it does not run here
    "README.md": {"python3 run.py": INSTALLS, ". .venv": INSTALLS},
    "CONTRIBUTING.md": {"python3 run.py": "runs these tests"},
    "examples/README.md": {"python examples/": "test_examples.py runs it"},
    "docs/tutorial.md": {"python3 -m venv": INSTALLS, "mkdir trial": "test_examples.py runs it"},
    "docs/benchmarks.md": {"python benchmarks/": "takes minutes, and needs the peers"},
    "docs/experiments.md": {"python -m benchmarks": "tests/simulation runs it at a small size"},
    "docs/deployment.md": {
        "python3 -m venv": INSTALLS,
        "sudo ": "changes the machine",
        **dict.fromkeys(
            [
                *(f"unpooled-coordinator {verb}" for verb in ("init", "run", "invite")),
                *(f"unpooled-silo {verb}" for verb in ("join", "doctor", "run")),
                *(f"unpooled {verb}" for verb in ("join", "doctor", "fit")),
                *("export https_proxy", "[pins]"),
            ],
            "operations/test_manual.py runs it, with each party on a network of its own",
        ),
        **dict.fromkeys(
            ["unpooled-coordinator members", "unpooled-coordinator revoke"],
            "needs enrolled members, as in operations/test_enrolment.py",
        ),
    },
    "docs/silo.md": {
        f"unpooled-silo {verb}": "needs a waiting job, as in operations/test_policy.py"
        for verb in ("pending", "approve", "reject")
    },
    "docs/cluster.md": dict.fromkeys(['new="openssl', "export DASK"], "sets up other machines"),
    "docs/privacy.md": {"unpooled-silo budget": "operations/test_budgets.py runs it"},
    "docs/plug-ins.md": dict.fromkeys(
        ["[project.", "federation.run("], "horizontal/test_end_to_end.py installs and runs it"
    ),
    "docs/averaging.md": {"[project.": "horizontal/test_averaging.py installs and runs it"},
    "docs/protocols/routing.md": {"": "a fragment of a role"},
    "docs/protocols/shares.md": {"": "a fragment of a role"},
}


def given(page, cleanup):
    """The running federation that a page takes for granted, with its folders in the current one."""
    names = ["north", "south", "west"]
    if page == "docs/clustering.md":
        names += [f"{name}-test" for name in names]
    elif page == "docs/audit.md":
        names = ["bank", "bureau"]
    elif page not in ("docs/averaging.md", "docs/privacy.md", "docs/jobs.md"):
        return {}
    federation = cleanup.enter_context(Federation.local({n: f"{n}.csv" for n in names}, home="."))
    if "bank" in names:
        federation.align(Vertical(id="customer", label="defaulted"))
    return {"federation": federation}


def steps(page):
    """Each block with its language. One with our commands comes line by line."""
    for _, language, text in BLOCK.findall((ROOT / page).read_text()):
        text = dedent(text)
        if language == "console":
            yield from (("sh", line) for line in re.findall(r"^\$ (.*)", text, re.MULTILINE))
        elif language == "sh" and re.search("^unpooled", text, re.MULTILINE):
            yield from (("sh", line) for line in text.replace("\\\n", "").splitlines())
        elif language:
            yield language, text


def check_settings(text):
    party = {"name": "bank", "coordinator": "127.0.0.1:7443", "pins": {"coordinator": "0" * 64}}
    settings = tomllib.loads(text)
    for kind in (SiloConfig, CoordinatorConfig):
        if settings.keys() <= kind.model_fields.keys():
            return kind(**party | settings)
    return JobFile(**{"connect": "ana"} | settings)


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))])
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # What `unpooled train` drafts is too long for a test.
    monkeypatch.setattr(drafting, "_VERTICAL_TREES", {"n_estimators": 2, "max_depth": 2})
    for name, table in TABLES["manual"](rows=800).items():
        table.to_csv(name, index=False)
    excuses, used, saved = NOT_RUN.get(page, {}), set(), set()
    with forked_servers(), ExitStack() as cleanup:
        variables = given(page, cleanup)
        cleanup.callback(lambda: "federation" in variables and variables["federation"].close())
        for language, text in steps(page):
            if matching := set(filter(text.startswith, excuses)):
                used |= matching
            elif language == "python":
                exec(compile(text, f"a block of {page}", "exec"), variables)
            elif language == "sh":
                line = re.sub(r"(\w+)_ID\b", lambda found: variables[found[1].lower()].id, text)
                program, *arguments = shlex.split(line, comments=True)
                assert program in PROGRAMS, f"List {text!r} in NOT_RUN, with the reason."
                command(PROGRAMS[program], *arguments)
                saved -= set(arguments)
            elif name := re.match(r"# (\w+\.toml)\n", text):
                Path(name[1]).write_text(text)
                saved.add(name[1])
            else:
                check_settings(text)
    assert used == set(excuses), "an excuse is stale"
    assert not saved, "no command uses this job file"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = BLOCK.sub("", (path := ROOT / page).read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        yield (path.parent / target).resolve() if target else path, anchor


def test_every_link_leads_somewhere():
    broken = [
        (page, target.name, anchor)
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    listed = {target for target, _ in links("docs/README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {ROOT / "docs/README.md"}
