"""Why two silos' ids may fail to match, from a coarse description that quotes none of them."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from unpooled.arrays import Record
from unpooled.crypto.shuffle import secret_order
from unpooled.tables.arrow import take
from unpooled.tables.ids import JOINT

MIN_IDS = 10  # that must share a trait before it is told
_SAMPLE = 10_000


class IdForm(Record):
    """Each trait holds for at least MIN_IDS ids, and for a twentieth of those sampled."""

    leading_zeros: bool
    upper_case: bool
    lower_case: bool
    separators: bool
    prefix: bool  # nine in ten start with the same character, which is no digit
    length: int | None  # the commonest


def describe(ids: pa.Array) -> IdForm:
    sample = take(ids, secret_order(len(ids))[:_SAMPLE])
    enough = max(MIN_IDS, len(sample) // 20)

    def often(pattern: str) -> bool:
        return len(sample.filter(pc.match_substring_regex(sample, pattern))) >= enough

    first, starting = _commonest(pc.utf8_slice_codeunits(sample, 0, 1))
    length, as_long = _commonest(pc.utf8_length(sample))
    return IdForm(
        leading_zeros=often(rf"(^|{JOINT})\D*0\d"),
        upper_case=often(r"\p{Lu}"),
        lower_case=often(r"\p{Ll}"),
        separators=often(rf"[^{JOINT}\p{{L}}\p{{M}}\p{{N}}]"),
        prefix=starting >= max(MIN_IDS, 0.9 * len(sample)) and not first.isdigit(),
        length=int(length) if as_long >= enough else None,
    )


def likely_cause(own: IdForm, partner: str, theirs: IdForm) -> str:
    """A sentence on how the label holder's form and a partner's differ, or nothing."""
    if own.length is None or theirs.length is None:
        return ""
    causes = [
        f"only {'the label holder' if mine else partner}'s ids {trait}"
        for trait, mine, other in (
            ("have leading zeros", own.leading_zeros, theirs.leading_zeros),
            ("start with a common prefix", own.prefix, theirs.prefix),
            ("have upper-case letters", own.upper_case, theirs.upper_case),
            ("have lower-case letters", own.lower_case, theirs.lower_case),
            ("have punctuation or spaces", own.separators, theirs.separators),
        )
        if mine != other
    ]
    if own.length != theirs.length:
        causes.append(
            f"the commonest length of an id is {own.length} at the label holder "
            f"and {theirs.length} at {partner}"
        )
    return f"Likely cause: {'; '.join(causes)}." if causes else ""


def _commonest(values: pa.Array) -> tuple[str, int]:
    counts = Counter(values.to_pylist()).most_common(1)
    value, count = counts[0] if counts else ("", 0)
    return str(value), count
