"""One-shot clustering of rows, or of silos. The steps are in docs/clustering.md.

k-FED: Dennis, Li and Smith, "Heterogeneity for the Win", arXiv 2103.00697.
"""

from itertools import compress
from typing import cast

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from horizontal.columns import moments, schema
from horizontal.core import Algorithm, Silos, Site
from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import DataError, ProtocolError, SpecError
from unpooled.learning.glm import NUMBER, Terms
from unpooled.models.clusters import Clusters, nearest
from unpooled.models.schema import Schema, Variable
from unpooled.models.terms import Term, as_terms
from unpooled.specs.summaries import Clustering
from unpooled.tables.cells import fold
from unpooled.tasks.horizontal import Cluster

ALGORITHM = Algorithm(schema.STEPS, moments.STEPS)
MAX_CELLS = 1 << 28  # rows times terms at one silo: 2 GB


class Centroids(Record):
    points: Floats  # (centroids, terms)
    rows: Ints


@ALGORITHM.driver
def cluster(silos: Silos, task: Cluster) -> Clusters:
    spec, names = task.spec, silos.job.silos
    of_silos = spec.of == "silos"
    if of_silos and spec.clusters * silos.min_silos > len(names):
        raise SpecError(
            f"A group needs {silos.min_silos} silos to train a model, so {len(names)} silos make "
            f"no {spec.clusters} groups. Ask for fewer."
        )
    # 1. Agree on the columns, and standardise them from sums.
    agreed = schema.agree_schema(silos, None)
    roles = () if of_silos else (task.data.label, task.data.weight, task.data.offset)
    columns, terms = _terms(silos, agreed, {fold(name) for name in roles if name})
    # 2. Each silo clusters its own rows, and shows the centroids.
    silos.job.progress("clustering", 0, 1)
    own = silos.gather(_centroids, columns, terms, silos.min_rows)
    for silo, found in own.items():
        points, rows = found.points, found.rows
        fits = rows.ndim == 1 and points.shape == (len(rows), len(terms.names))
        if not (
            fits and 0 < len(rows) <= _local(spec) and rows.min() > 0 and np.isfinite(points).all()
        ):
            raise ProtocolError(f"{silo} sent centroids that do not fit. Check its version.")
    # 3. Cluster the centroids.
    points = np.vstack([found.points for found in own.values()])
    rows = np.concatenate([found.rows for found in own.values()])
    weights = np.ones(len(rows)) if of_silos else rows.astype(np.float64)
    least = silos.min_silos if of_silos else 1
    first = len(own[names[0]].rows)
    labels = _merged(points, _k_means(points, weights, spec.clusters, spec.seed, first), least)
    members = [labels == label for label in np.unique(labels)]
    members.sort(key=lambda among: -rows[among].sum())
    return Clusters(
        **agreed.facts(silos),
        spec=spec,
        columns=columns,
        terms=terms,
        centres=np.array([np.average(points[among], 0, weights[among]) for among in members]),
        sizes=[rows[among].sum() for among in members],
        groups=[np.array(names)[among].tolist() for among in members] if of_silos else [],
    )


def _local(spec: Clustering) -> int:
    return 1 if spec.of == "silos" else spec.local or spec.clusters


def _terms(silos: Silos, agreed: schema.Agreed, left_out: set[str]) -> tuple[Schema, Terms]:
    """Numbers in standard deviations, and an indicator for every level."""
    found = moments.moments(silos, agreed)
    _, squares = silos.sum(moments.powers, found.names, found.mean, found.scale)
    deviations = found.scale * np.sqrt(squares / [agreed.present[name] for name in found.names])
    numbers = dict(zip(found.names, zip(found.mean, deviations, strict=True), strict=True))
    varying = set(compress(found.names, found.varies))
    variables: list[Variable] = []
    terms: list[Term] = []
    for variable in agreed.schema.variables:
        name, place, own = variable.name, len(variables), []
        if len(counts := agreed.level_rows.get(name, [])) > 1:
            levels = enumerate(zip(variable.levels or (), counts, strict=True))
            own = [Term(f"{name}[{word}]", place, at, n / sum(counts)) for at, (word, n) in levels]
        elif name in varying:
            own = [Term(name, place, NUMBER, *numbers[name])]
        if own and fold(name) not in left_out:
            variables.append(variable)
            terms += own
    if not terms:
        raise DataError("No column that varies is left to cluster by. Exclude fewer.")
    return Schema(variables=variables, classes=[]), as_terms(terms)


def _k_means(points: Floats, weights: Floats | None, count: int, seed: int, first: int = 0) -> Ints:
    """With `first`, the paper's start is tried too: those points, then always the farthest."""
    sketch = (points * np.random.default_rng(0).random(points.shape[1])).sum(axis=1)
    count = min(count, len(np.unique(sketch)))  # KMeans warns of fewer distinct points
    if count == 1:
        return np.zeros(len(points), np.int64)
    tries = [KMeans(count, n_init=10 if first else 3, random_state=seed)]
    if first:
        chosen, distances = [], np.full(len(points), np.inf)
        for place in range(count):
            chosen.append(points[place if place < first else distances.argmax()])
            distances = np.minimum(distances, np.square(points - chosen[-1]).sum(axis=1))
        tries.append(KMeans(count, init=np.array(chosen)))
    with threadpool_limits(1, "openmp"):  # its threads spin while they wait for a busy core
        fits = [each.fit(points, sample_weight=weights) for each in tries]
    return np.asarray(min(fits, key=lambda fit: fit.inertia_).labels_, np.int64)


def _merged(points: Floats, labels: Ints, least: int) -> Ints:
    """The smallest cluster's points go to the nearest others, until none has under `least`.

    Leaving them out would not do: the totals less the other clusters would tell them.
    """
    while True:
        kept, sizes = np.unique(labels, return_counts=True)
        if sizes.min() >= least:
            return labels
        moved, others = labels == kept[sizes.argmin()], np.delete(kept, sizes.argmin())
        centres = np.array([points[labels == label].mean(axis=0) for label in others])
        labels[moved] = others[nearest(points[moved], centres)]


@ALGORITHM.revealing_step("centroids")
def _centroids(site: Site, columns: Schema, terms: Terms, min_rows: int) -> Centroids:
    spec = cast(Cluster, site.task).spec
    table, least = site.table, site.min_rows(min_rows)
    if table.rows < least:
        raise DataError("It has too few rows for a centroid of its own. Leave it out of silos=.")
    if table.rows * len(terms.names) > MAX_CELLS:
        raise DataError(
            f"Its rows times terms are over {MAX_CELLS:,}, the limit of clustering. "
            "Exclude columns with many levels, or sample the rows with holdout=."
        )
    values = columns.values(table)
    points = np.ascontiguousarray(terms.standardised(values)[1:].T)
    count = min(_local(spec), table.rows // least)
    labels = _merged(points, _k_means(points, None, count, spec.seed), least)
    members = [labels == label for label in np.unique(labels)]
    centroids = np.array([points[among].mean(axis=0) for among in members])
    present = np.array([np.isfinite(values[:, among]).sum(axis=1) for among in members])
    centroids[present[:, terms.variable] < least] = 0  # the mean over all silos
    return Centroids(points=centroids, rows=np.array([among.sum() for among in members]))
