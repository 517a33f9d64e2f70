"""Arithmetic on numbers that two parties hold in shares. See docs/protocols/shares.md.

A number is the sum of two unsigned arrays, in the ring of their dtype. A bit is the XOR of two
flags. Both parties make the same calls in the same order, each on its own shares.
"""

from vertical.shares.arithmetic import both, multiply, product, select, truncate, weigh, widen
from vertical.shares.comparison import divide, is_negative, knockout
from vertical.shares.gates import all_of
from vertical.shares.lookup import lookup, lookup_bits
from vertical.shares.opening import Opening, open_to, opened, receive_share, reshare
from vertical.shares.pair import Pair, Share, random_flags, random_share

__all__ = [
    "Opening",
    "Pair",
    "Share",
    "all_of",
    "both",
    "divide",
    "is_negative",
    "knockout",
    "lookup",
    "lookup_bits",
    "multiply",
    "open_to",
    "opened",
    "product",
    "random_flags",
    "random_share",
    "receive_share",
    "reshare",
    "select",
    "truncate",
    "weigh",
    "widen",
]
