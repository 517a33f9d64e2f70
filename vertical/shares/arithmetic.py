"""Changes of ring, and products. Each takes one flight at most, and opens nothing.

Truncation is SecureML's (Mohassel and Zhang, 2017), widening SIRNN's (Rathee et al., 2021), and
products are Gilboa's (CRYPTO 1999): one transfer for each bit of one factor.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from unpooled.arrays import Flags
from vertical.shares.pair import Pair, Share, bits_of, signs


def truncate(pair: Pair, x: Share, shift: int) -> Share:
    """x / 2^shift, in a ring `shift` bits narrower than x's. Nothing is sent.

    On uniform shares it rounds at random and without bias. A whole quotient is always exact.
    """
    return -(-x >> shift) if pair.first else x >> shift


def widen(pair: Pair, x: Share, bits: int | None = None) -> Share:
    """From a ring of `bits`, by default x's dtype, to 64 bits. −2^(bits − 2) ≤ x < 2^(bits − 2)."""
    bits = bits or 8 * x.itemsize
    lift = pair.constant(1 << bits - 2)
    lifted = (x.astype(np.uint64) + lift) & ((1 << bits) - 1)
    # The sum's top bit is now clear, so the shares wrapped if either has it set.
    top = (lifted >> bits - 1).astype(np.uint32 if bits >= 32 else np.uint64)
    wrapped = (top - product(pair, top, 1)).astype(np.uint64)
    return np.asarray(lifted - (wrapped << bits) - lift)


def product(pair: Pair, own: Share, bits: int) -> Share:
    """The first party's private numbers, below 2^bits, times the second's. One shape and dtype."""
    if pair.first:
        terms, _ = pair.cross(bits_of(own, bits).ravel(), np.empty((0, 1), own.dtype))
    else:
        doubled = own[..., None] << np.arange(bits, dtype=own.dtype)
        _, terms = pair.cross(np.empty(0, np.bool_), doubled.reshape(-1, 1))
    return np.asarray(terms.reshape(*own.shape, bits).sum(axis=-1, dtype=own.dtype))


def select(
    pair: Pair, bit: Flags, x: Share, holders: tuple[Flags, Flags] | None = None, octets: int = 0
) -> Share:
    """bit × x. x has the bit's shape, and may have more axes after it.

    `holders` says, along the first axis, where this party and where its peer may hold a share of
    the bit other than zero. A bit that one party knows then costs one transfer, not two.
    `octets` leaves out the top bytes of each bit's last number: see `Pair.cross`.
    """
    width = math.prod(x.shape[bit.ndim :])
    values = x.reshape(*bit.shape, width)
    mine, theirs = holders or (slice(None), slice(None))
    # (a ⊕ b) x = a x + b (1 − 2a) x, for this party's shares a and x, and the peer's b.
    turned = values[theirs] * signs(bit[theirs], x.dtype)[..., None]
    chosen, offered = pair.cross(bit[mine].ravel(), turned.reshape(-1, width), octets)
    result = values * bit[..., None]
    result[mine] += chosen.reshape(-1, *values.shape[1:])
    result[theirs] += offered.reshape(turned.shape)
    return np.asarray(result.reshape(x.shape))


def both(pair: Pair, bit: Flags, others: Flags) -> Flags:
    """bit AND others, with shapes as in `select`."""
    return np.asarray(select(pair, bit, others.view(np.uint8)) & 1).view(np.bool_)


def weigh(pair: Pair, bits: Flags, weights: Share) -> Share:
    """Σ bit × weight over the last axis of `bits`. The weights are shares, and broadcast."""
    terms = select(pair, bits, np.broadcast_to(weights, bits.shape))
    return np.asarray(terms.sum(axis=-1, dtype=terms.dtype))


def multiply(pair: Pair, factor: Flags, x: Share, shift: int, dtype: DTypeLike) -> Share:
    """factor × x / 2^shift in the ring of `dtype`, off by less than 1 for each set bit.

    `factor` has a number's bits along its last axis, the lowest first. x has 64 bits, and the
    factor's other axes, and may have more after them. The dtype has 64 − shift bits at most.
    """
    axis = factor.ndim - 1
    terms = [truncate(pair, x << place, shift).astype(dtype) for place in range(factor.shape[-1])]
    return np.asarray(select(pair, factor, np.stack(terms, axis)).sum(axis=axis, dtype=dtype))
