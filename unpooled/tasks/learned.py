"""What each task is for and what it shows whom, in plain words, for operators and auditors."""

from typing import NamedTuple

from unpooled.policy import Disclosure
from unpooled.tasks import AnyTask
from unpooled.tasks.horizontal import HorizontalTask
from unpooled.tasks.vertical import Score

DISCLOSURES: dict[Disclosure, str] = {
    "open_trees": "gradient sums over its bins, from which the label holder can rebuild them",
    "metrics": "the model's quality and, except for sealed trees, each silo's importance",
    "scores": "rows' scores, to the label holder and, in a scoring job, to the analyst",
    "weight_of_evidence": "its columns' names and bins, and each class's rows in each bin",
    "correlations": "its columns' names, and their correlations with the label holder's",
    "reasons": "for each scored row, its columns in which the row lost most points, and how many",
    "release": "its piece of a model, with names, thresholds and levels",
    "new_roster": "sums with other silos than before, whose difference can be one silo's part",
    "dropouts": "sums over whoever is in each round, whose differences can be near its own update",
    "updates": "its own update and loss in each round, which can tell much about its rows",
    "site_terms": "its own sums, where a term for each silo or a column sets it apart",
    "silo_metrics": "a model's quality on its own rows, and how many they are",
    "centroids": "the columns' means in each cluster of its own rows, and how many those are",
    "outside_models": "the quality of a model from elsewhere, which could single out a row",
}


class Words(NamedTuple):
    purpose: str  # a template over the task's fields
    leader: str = ""  # what the label holder learns, or the party that sees the totals
    others: str = ""  # what the other silos learn
    analyst: str = ""


_ON = "the dataset {data[dataset]}"
_PREDICT = f"on {_ON} to predict {{data[label]}}"
_PRIVATELY = "with differential privacy at ε = {privacy[epsilon]:g}"
_SCORE = "score the dataset {dataset} with the model of job {model}"
_FIT_REPORT = "Row and column counts, each silo's importance, and the metrics."
SEALED_REPORT = "Row and column counts, each silo's nodes (decoys included), and the metrics."
_OWN_SPLITS = "Who owns each node, and its own splits. No label, gradient or leaf value."
_PART = "With one partner, a score gives away the partner's part of it."
_RELEASE = Words(
    "join the pieces of the model of job {model} at {to}",
    "The whole model: every silo's column names, levels, and thresholds or coefficients.",
    "Nothing.",
    "The whole model.",
)
WORDS = {
    "list_datasets": Words("list its datasets", analyst="The datasets' names and descriptions."),
    "size_up": Words(
        f"estimate the time and traffic of a fit on {_ON}",
        "Each silo's cores and speeds. Unless no table is read, the counts of columns and classes, "
        "and rough ones of rows and bins: by silo in vertical work, and else only their totals.",
        "Nothing.",
        "As the first silo.",
    ),
    "align": Words(f"count the rows in common in {_ON}", analyst="The counts of rows."),
    "fit_sealed_trees": Words(
        f"train sealed trees {_PREDICT}",
        "Who owns each node, its own splits, and each held-out row's final score. No histogram. "
        "With several partners, it must not collude with the first.",
        _OWN_SPLITS,
        SEALED_REPORT,
    ),
    "fit_open_trees": Words(
        f"train open trees {_PREDICT}",
        "Each row's path through each tree, and gradient sums over the partners' unnamed bins. "
        "From many trees it can work out most rows' bins.",
        _OWN_SPLITS,
        _FIT_REPORT,
    ),
    "fit_vertical_linear": Words(
        f"fit a linear model or scorecard across columns {_PREDICT}",
        "Its own coefficients, and sums over all rows and over bands of held-out rows. With "
        "several classes, each held-out row's scores. No training row's residual.",
        "Its own coefficients, and how the label varies with its columns, level by level. "
        "No row's label.",
        _FIT_REPORT,
    ),
    "score_sealed_trees": Words(_SCORE, "Each row's score.", analyst="Each id and its score."),
    "score_open_trees": Words(
        _SCORE,
        "Each row's path through each tree, and its score.",
        analyst="Each id and its score.",
    ),
    "score_linear": Words(_SCORE, f"Each row's score. {_PART}", analyst="Each id and its score."),
    "score_points": Words(
        _SCORE,
        f"Each row's points and main reasons. {_PART}",
        analyst="Each id, its points and its main reasons.",
    ),
    "release_trees": _RELEASE,
    "release_linear": _RELEASE,
    "weigh_evidence": Words(
        f"weigh each column's evidence in {_ON} for {{data[label]}}",
        "The partners' column names and bins, and both classes' counts in each bin.",
        "Which of its bins were merged for having too few of a class.",
        "Every column's name and merged bins, and both classes' counts in each.",
    ),
    "correlate": Words(
        f"correlate the silos' columns in {_ON}",
        "The partners' column names, and their correlations.",
        analyst="The columns' names and their correlations.",
    ),
    "describe": Words(
        f"compute statistics over {_ON}",
        "counts by range of values and by level, sums, squares and products",
        "means, spreads and the ranges in which rows are counted",
        "The statistics, with small cells withheld.",
    ),
    "fit_linear": Words(
        f"fit a linear model {_PREDICT}",
        "counts, means and spreads, and each step's loss, gradient and Hessian",
        "each step's coefficients",
        "The model.",
    ),
    "fit_trees": Words(
        f"train trees {_PREDICT}",
        "counts by range of values and by level, and at each node the gradients' sums by column "
        "and bin. A bin of a small node may hold one row: whoever studies those sums can piece "
        "together binned rows and their labels, though not which silo holds them",
        "the bins' edges and each tree as it grows",
        "The model.",
    ),
    "describe_privately": Words(
        f"compute statistics over {_ON}, {_PRIVATELY}",
        "noisy counts, sums, squares and products",
        "noisy bounds, means and spreads",
        "The noisy statistics.",
    ),
    "fit_trees_privately": Words(
        f"train trees {_PREDICT}, {_PRIVATELY}",
        "noisy counts by range and level, and noisy sums of gradients by leaf",
        "the bins' edges and each tree as it grows",
        "The model.",
    ),
    "fit_averaged": Words(
        f"train a model by averaging {_PREDICT}",
        "counts, means and spreads, and each round's update, loss and share of the rows",
        "each round's model",
        "The model, and each round's loss.",
    ),
    "fit_averaged_privately": Words(
        f"train a model by averaging {_PREDICT}, {_PRIVATELY}",
        "noisy counts by range and level, and each round's noisy sum of clipped updates",
        "each round's model",
        "The model.",
    ),
    "evaluate": Words(
        f"test a model on {_ON}",
        "sums of errors, and of predictions and outcomes by range of prediction",
        "the ranges in which predictions are counted",
        "The metrics and, where enough silos hide each other, the mean and spread of their own.",
    ),
    "personalise": Words(
        "continue the trees of job {model} on each silo's own rows, for itself alone",
        "this job takes none",
        "nothing of the other silos' trees",
        "Nothing.",
    ),
    "cluster": Words(
        f"cluster the {{spec[of]}} of {_ON}",
        "counts, means and spreads",
        "the columns' means and spreads",
        "Each cluster's centre and count of rows, and any groups of silos.",
    ),
    "run_plug_in": Words(
        f"run the plug-in {{name}} on {_ON}",
        "whatever the installed plug-in's steps add up",
        "whatever it broadcasts",
        "What the plug-in returns.",
    ),
}
RELAY = "Who took part, the progress, and the size of what it relayed."


def learned(task: AnyTask) -> dict[str, str]:
    """By party, or by its part in the job: before it runs, nobody knows who holds the label."""
    words = WORDS[task.kind]
    if isinstance(task, HorizontalTask):
        lead = "the first silo" if task.data.aggregation == "paillier" else None
        parties = horizontal(task.kind, lead, "every silo")
    elif words is _RELEASE:
        to = getattr(task, "to")  # noqa: B009
        parties = {to: words.leader, "the other silos": words.others, "coordinator": RELAY}
    elif task.kind == "size_up":
        parties = {"the first silo": words.leader, "the other silos": words.others}
        parties["coordinator"] = RELAY
    elif task.kind == "list_datasets":
        parties = {"coordinator": RELAY}
    else:
        used = "scored" if isinstance(task, Score) else "used"
        parties = {
            "the label holder": f"Which of its ids each partner has. {words.leader}".strip(),
            "each partner": f"Which of its rows are {used}. {words.others}".strip(),
            "coordinator": RELAY,
        }
    consented = {
        f"by `{name}`": f"Each silo discloses {DISCLOSURES[name]}."
        for name in sorted(task.disclosures)
    }
    return parties | {"analyst": words.analyst} | consented


def horizontal(kind: str, lead: str | None, silos: str) -> dict[str, str]:
    """`lead` is the silo that sees the totals under Paillier. With masks, the coordinator does."""
    words = WORDS[kind]
    given = f"The columns' names and types, their common levels, and {words.others}."
    totals = f"{given} Totals over all silos, and no silo's own part: {words.leader}."
    if lead is None:
        return {silos: given, "coordinator": totals}
    relay = "The job's spec, its progress, and the sizes of ciphertexts."
    return {lead: totals, silos: given, "coordinator": relay}
