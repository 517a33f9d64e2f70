"""AES over whole arrays, in which each pair of words is one block."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from unpooled.arrays import Words

KEY_BYTES = BLOCK_BYTES = 16


def key_stream(key: bytes) -> CipherContext:
    """Counter mode. It starts at zero, so the key must serve nothing else."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(BLOCK_BYTES))).encryptor()


class Aes:
    """The permutation π under one key, for one thread at a time."""

    def __init__(self, key: bytes) -> None:
        self._key, self._context = key, Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def copy(self) -> "Aes":
        """For another thread."""
        return Aes(self._key)

    def permute(self, blocks: Words) -> Words:
        out = np.empty(blocks.size + 2, np.uint64)  # the library asks for a spare block
        self._context.update_into(blocks.ravel().view(np.uint8).data, out.view(np.uint8).data)
        return out[:-2].reshape(blocks.shape)

    def hash(self, blocks: Words, tweaks: Words) -> Words:
        """π(π(x) ⊕ tweak) ⊕ π(x), which is correlation robust even though the key is public.

        Guo, Katz, Wang and Yu, ePrint 2019/074, section 7.4.
        """
        inner = self.permute(blocks)
        outer = self.permute(inner ^ tweaks)
        outer ^= inner
        return outer
