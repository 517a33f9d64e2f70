"""The `unpooled` program: its commands that train, measure and report."""

import json
import re
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from unpooled.analyst.commands import audit, display, drafting, jobs, scoring
from unpooled.analyst.commands.demo import run_demo
from unpooled.analyst.commands.jobfile import (
    EvaluationTable,
    JobFile,
    JobPath,
    Kind,
    ModelPath,
    model_path,
    opened,
)
from unpooled.analyst.federation import Federation
from unpooled.analyst.models import load
from unpooled.errors import Error, SpecError
from unpooled.models.evaluation import Evaluation
from unpooled.models.saved import Saved, check_report_name
from unpooled.party import program
from unpooled.party.program import AsJson, Folder, examples
from unpooled.specs.base import Objective
from unpooled.specs.data import Horizontal

app = program.program(
    "Train one model on tables that their owners may not share.",
    "unpooled demo",
    "unpooled train bank.csv bureau.csv --id customer --label defaulted",
    "unpooled fit job.toml --report report.html",
)
_START, _JOB, _STUDY = "Start here", "Train from a job file", "Study the columns"
Out = Annotated[Path | None, typer.Option(help="Save the result here, as JSON.")]
WholeOut = Annotated[Path, typer.Option(help="Save the whole model here.")]
Names = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Repeatable.")]
Results = Annotated[
    list[Path],
    typer.Argument(metavar="RESULT.json...", help="A model first, then what adds to it."),
]
ReportPath = Annotated[
    Path | None,
    typer.Option(
        help="Write an HTML report here.", callback=lambda path: path and check_report_name(path)
    ),
]


@app.command(rich_help_panel=_START)
def demo(
    home: Annotated[Path | None, typer.Option(help="Keep the parties' folders here.")] = None,
    report: ReportPath = None,
) -> None:
    """Watch a clinic and a lab train boosted trees on their common patients."""
    _deliver(run_demo(home), report=report, shown=False)


@app.command(
    rich_help_panel=_START,
    epilog=examples(
        "unpooled train bank.csv bureau.csv --id customer --label defaulted",
        "unpooled train north.csv south.csv west.csv --label ill --exclude patient",
        "unpooled train sites/*.xlsx --label cost --kind linear_model --out costs",
    ),
)
def train(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One for each silo.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    id: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Matches rows, if the files hold the same people."),
    ] = None,
    kind: Annotated[
        Kind,
        typer.Option(metavar="KIND", help="Such as linear_model, scorecard or neural_network."),
    ] = "boosted_trees",
    objective: Annotated[
        Objective | None,
        typer.Option(metavar="NAME", help="binary, multiclass, regression or poisson."),
    ] = None,
    trees: Annotated[int | None, typer.Option(min=1, help="Fewer are quicker.")] = None,
    positive: Annotated[str | None, typer.Option(help="The class whose chance is scored.")] = None,
    exclude: Names = None,
    categorical: Names = None,
    holdout: Annotated[float, typer.Option(help="The share of rows to test on.")] = 0.2,
    min_silos: Annotated[int | None, typer.Option(help="2 lets two files be summed.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder. By default, a new run-N.")] = None,
) -> None:
    """From your own files to a model and its report, with a job file to go on from."""
    data = {"label": label, "id": id, "positive": positive, "exclude": exclude}
    given = {key: value for key, value in (data | {"categorical": categorical}).items() if value}
    drafted = drafting.draft(files, kind, objective, given | {"holdout": holdout}, trees)
    if min_silos:
        drafted["policy"] = {"min_silos": min_silos}
    elif "horizontal" in drafted and len(files) == 2:
        raise SpecError(
            "These files are taken to hold different people, and summed. But two silos can "
            "work out each other's sums. To allow it, add --min-silos 2."
        )
    job = drafting.write(drafted, out)
    try:
        fit(job, report=job.with_name("report.html"))
    except Error as error:
        options = re.sub(r"\b(exclude|categorical|holdout)=(?=[ .,])", r"--\1", str(error))
        raise type(error)(options) from error
    display.say(f"To change a setting, edit {job} and give it to `unpooled fit`.")


@app.command(rich_help_panel=_START, epilog=examples("unpooled show job.model.json"))
def show(results: Results) -> None:
    """Show a saved model, statistics, an evaluation or a silo's piece."""
    display.show(*map(load, results), everything=True)


@app.command(
    rich_help_panel=_START,
    epilog=examples("unpooled report job.model.json evaluation.json --out report.html"),
)
def report(
    results: Results,
    out: Annotated[Path, typer.Option(help="An .html file.")] = Path("report.html"),
) -> None:
    """Write a saved result's report: one HTML page that needs no network."""
    _deliver(*map(load, results), report=out, shown=False)


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled fit job.toml --report report.html"))
def fit(
    job: JobPath, model: ModelPath = None, report: ReportPath = None, as_json: AsJson = False
) -> None:
    """Train and save a model. Then personalise and evaluate it, if the job file has those."""
    path, later = model_path(job, model), []
    with opened(job, private=True) as (file, federation), warnings.catch_warnings(action="ignore"):
        fitted: Any = federation.fit(file.spec, file.data, **file.options)
        fitted.save(path)  # before anything else can fail
        if file.personalise:
            federation.personalise(fitted, **dict(file.personalise))
        if file.evaluation and file.horizontal and (file.evaluation.dataset or fitted.metrics):
            later.append(_evaluate(file, federation, fitted))
    for evaluation in later:
        evaluation.save(path.with_suffix(".evaluation.json"))
    _deliver(fitted, *later, out=path, report=report, as_json=as_json)


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled estimate job.toml --rows 80000"))
def estimate(
    job: JobPath,
    rows: Annotated[int | None, typer.Option(help="In common, or over all silos.")] = None,
    columns: Annotated[int | None, typer.Option(help="Then no table is read.")] = None,
    as_json: AsJson = False,
) -> None:
    """Tell how long `fit` would take, and how much it would send."""
    with opened(job, private=True) as (file, federation):
        found = federation.estimate(
            file.spec, file.data, rows=rows, columns=columns, **file.options
        )
    typer.echo(found.model_dump_json() if as_json else found)


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled submit job.toml"))
def submit(job: JobPath, as_json: AsJson = False) -> None:
    """Start a fit at a running federation, print its id, and leave it running."""
    if not JobFile.read(job).connect:
        raise SpecError("A local federation ends with this command. Use `fit`, or give `connect`.")
    with opened(job, private=True) as (file, federation):
        handle = federation.submit(file.spec, file.data, **file.options)
        typer.echo(handle.status().model_dump_json() if as_json else handle.id)


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled fetch ana JOB_ID --out model.json"))
def fetch(
    folder: Folder,
    job: jobs.JobId,
    out: Annotated[Path, typer.Option(help="Save the model here.")],
    report: ReportPath = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a submitted fit, then show and save its model."""
    with Federation.connect(folder) as federation, warnings.catch_warnings(action="ignore"):
        _deliver(federation.fetch(job), out=out, report=report, as_json=as_json)


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled evaluate job.toml --report r.html"))
def evaluate(
    job: JobPath, model: ModelPath = None, out: Out = None, report: ReportPath = None
) -> None:
    """Test a horizontal model on rows it has not seen, beside what each silo would get alone."""
    fitted = load(model_path(job, model))
    with opened(job, private=True) as (file, federation):
        _deliver(_evaluate(file, federation, fitted), out=out, report=report)


@app.command(rich_help_panel=_JOB)
def personalise(job: JobPath, model: ModelPath = None) -> None:
    """Have each silo go on boosting a horizontal model on its own rows, and keep the result."""
    fitted: Any = load(model_path(job, model))  # the federation checks its kind
    with opened(job) as (file, federation):
        federation.personalise(fitted, **dict(file.personalise or {}))
    display.say(f"Each silo has its own, as models/{fitted.id}.personal.json.")


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled release job.toml --out whole.json"))
def release(
    job: JobPath,
    out: WholeOut,
    model: ModelPath = None,
    to: Annotated[str | None, typer.Option(help="The silo that keeps a copy.")] = None,
) -> None:
    """Join a vertical model's pieces into an ordinary model, if every silo consents."""
    fitted: Any = load(model_path(job, model))  # the federation checks its kind
    with opened(job) as (_, federation):
        _deliver(federation.release(fitted, to), out=out, shown=False)


@app.command(
    rich_help_panel=_JOB, epilog=examples("unpooled transfer job.toml --to shop --out whole.json")
)
def transfer(
    job: JobPath,
    to: Annotated[str, typer.Option(help="The silo without labels.")],
    out: WholeOut,
    report: ReportPath = None,
) -> None:
    """Fit a linear model or scorecard on one silo's columns, and release it to that silo."""
    with opened(job) as (file, federation), warnings.catch_warnings(action="ignore"):
        whole, fitted = federation.transfer(file.spec, file.data, to=to)
    whole.save(out)
    _deliver(fitted, whole, report=report)
    display.say(f"Saved {out}. {to} has it too, as models/{fitted.id}.released.json.")


@app.command(rich_help_panel=_JOB, epilog=examples("unpooled run job.toml share_over"))
def run(
    job: JobPath, plug_in: Annotated[str, typer.Argument(help="Its name in the silos' policies.")]
) -> None:
    """Run an installed algorithm with the job file's arguments, and print its result as JSON."""
    with opened(job) as (file, federation):
        typer.echo(json.dumps(federation.run(plug_in, file.data, **file.arguments)))


@app.command(rich_help_panel=_STUDY)
def align(job: JobPath) -> None:
    """Count the rows that the silos have in common."""
    with opened(job) as (file, federation):
        display.say(str(federation.align(file.data)))


@app.command(rich_help_panel=_STUDY, epilog=examples("unpooled describe job.toml --report r.html"))
def describe(job: JobPath, out: Out = None, report: ReportPath = None) -> None:
    """Show statistics over all silos' rows."""
    with opened(job, private=True) as (file, federation):
        found = federation.describe(file.data, privacy=file.privacy, **dict(file.statistics))
    _deliver(found, out=out, report=report)


@app.command(rich_help_panel=_STUDY, epilog=examples("unpooled cluster job.toml --out groups.json"))
def cluster(job: JobPath, out: Out = None, report: ReportPath = None) -> None:
    """Cluster the rows or the silos, as the job file's clustering table says."""
    with opened(job) as (file, federation):
        found = federation.cluster(file.data, **dict(file.one_of("clustering")))
    _deliver(found, out=out, report=report)


@app.command(rich_help_panel=_STUDY)
def evidence(
    job: JobPath,
    max_bin: Annotated[int, typer.Option(help="Bins for a column of numbers.")] = 10,
    out: Out = None,
    report: ReportPath = None,
) -> None:
    """Show each column's weight of evidence and information value."""
    with opened(job) as (file, federation):
        _deliver(federation.evidence(file.data, max_bin=max_bin), out=out, report=report)


@app.command(rich_help_panel=_STUDY)
def correlations(job: JobPath) -> None:
    """Show the correlations between columns of different silos, the strongest first."""
    from unpooled.report.findings import strongest  # slow to import

    with opened(job) as (file, federation):
        display.show_frame(strongest(federation.correlations(file.data)))


app.add_typer(scoring.app)
app.add_typer(jobs.app)
app.add_typer(audit.audit, name="audit", rich_help_panel=jobs.PANEL)


def _evaluate(file: JobFile, federation: Federation, model: Any) -> Evaluation:
    asked, data = file.evaluation or EvaluationTable(), file.horizontal
    if file.privacy and asked.dataset in (None, file.data.dataset):
        raise SpecError("An evaluation is not private. In [evaluation], name another `dataset`.")
    if asked.dataset:
        named: dict[str, Any] = {"dataset": asked.dataset, "holdout": None}
        data = Horizontal(**(data.model_dump(exclude_unset=True) if data else {}) | named)
    return federation.evaluate(model, data, alone=asked.alone or None, by_silo=asked.by_silo)


def _deliver(
    result: Saved,
    *later: Saved,
    out: Path | None = None,
    report: Path | None = None,
    as_json: bool = False,
    shown: bool = True,
) -> None:
    if out:
        result.save(out)
    if report:
        result.report(report, *later)
    if as_json:
        typer.echo(result.model_dump_json())
        return
    if shown:
        display.show(result, *later)
    if out or report:
        display.say(f"Saved {' and '.join(str(path) for path in (out, report) if path)}.")


def main() -> None:
    program.run(app)
