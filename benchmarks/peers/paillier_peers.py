"""CPU microseconds for one Paillier operation of HEU or IPCL, with a 2048-bit key. One JSON line.

usage: paillier_peers.py heu|ipcl

Each works on whole arrays of 64-bit numbers, through its fastest interface. Making keys and tables
is left out, the best of several runs counts, and the result is checked.
"""

import json
import random
import sys
import time

COUNT, KEY_BITS = 512, 2048


def best_us(operation, count, runs=3):
    """The last result, and the least CPU time of a run, for each of its `count` items."""
    spent = []
    for _ in range(runs):
        started = time.process_time()
        result = operation()
        spent.append(time.process_time() - started)
    return result, 1e6 * min(spent) / count


def heu():
    import numpy as np
    from heu import numpy as arrays
    from heu import phe

    kit = arrays.setup(phe.SchemaType.ZPaillier, KEY_BITS)
    return {
        "encode": lambda numbers: kit.array(np.array(numbers), phe.IntegerEncoderParams(scale=1)),
        "encrypt": kit.encryptor().encrypt,
        "add": kit.evaluator().add,
        "decrypt": kit.decryptor().decrypt,
        "decode": lambda plain: plain.to_numpy(kit.bigint_encoder()).tolist(),
    }


def ipcl():
    from ipcl_python import PaillierKeypair

    public, private = PaillierKeypair.generate_keypair(KEY_BITS, enable_DJN=True)
    return {
        "encode": list,
        "encrypt": public.encrypt,
        "add": lambda left, right: left + right,
        "decrypt": private.decrypt,
        "decode": list,
    }


def main():
    library, figures = {"heu": heu, "ipcl": ipcl}[sys.argv[1]](), {}
    numbers = [random.randrange(2**60, 2**61) for _ in range(COUNT)]
    plain = library["encode"](numbers)
    left, figures["encrypt_us"] = best_us(lambda: library["encrypt"](plain), COUNT)
    right = library["encrypt"](plain)
    total, figures["add_us"] = best_us(lambda: library["add"](left, right), COUNT, runs=30)
    found, figures["decrypt_us"] = best_us(lambda: library["decrypt"](total), COUNT)
    assert library["decode"](found) == [2 * number for number in numbers]
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
