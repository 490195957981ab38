import random

import pytest

from hubpub.tables.batch import decode, encode


@pytest.mark.parametrize("seed", range(20))
def test_rows_with_the_same_keys_encode_like_any_others(seed):
    rng = random.Random(seed)
    values = [0.5, 3, "text", None, [1], {"a": 1}]
    pools = {name: rng.sample(values, rng.randint(1, 3)) for name in "abcd"}
    pools |= {"global_step": [1, "soon"], "mode": ["train", 7]}
    rows = [{name: rng.choice(pool) for name, pool in pools.items()} for _ in range(4)]
    batch = encode(rows)
    assert batch == encode([dict(reversed(rows[0].items())), *rows[1:]])
    assert [{name: row.get(name) for name in pools} for row in decode(batch.table)] == rows
