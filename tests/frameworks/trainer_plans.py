"""The data and plans of the jobs that train by whole steps."""

import croupier as cr

LENGTHS = [3 + index * 7 % 13 for index in range(44)]
# The first of each pair is its index. Some share their second.
PAIRS = [(index, 44 + index % 12) for index in range(24)]
SCORED = [(index, 44 + index % 7) for index in range(24, 40)]
PROMPTS = 7

_ORDER = cr.indices(LENGTHS).shuffle(seed=0)
_PROMPTS = cr.indices(PROMPTS).shuffle(seed=0)
_PAIRS, _SCORED = (part.shuffle(seed=0) for part in cr.parts([len(PAIRS), len(SCORED)]))
_FOURS, _EIGHTS = (cr.batch_distinct(_PAIRS, PAIRS, size, drop_last=True) for size in (4, 8))

PLANS = {
    "steady": _ORDER.batch(12),  # 4 steps, the last of 8
    "odd": _ORDER.batch(13),  # the last of 5
    "ramp": _ORDER.batch(6).then(_ORDER.batch(12), at=4),  # 6 steps, and then 4 in each epoch
    "before the ramp": _ORDER.batch(6),
    "a last step of 2": _ORDER.batch(14),
    "three": cr.indices(3).batch(1),
    "slower later": _ORDER.batch(12).then(_ORDER.batch(6), at=(1, 1)),
    "cut early": _ORDER.batch(12).skip(2, at=2),
    "cut late": _ORDER.batch(12).skip(2, at=(1, 2)),
    "pairs by 7": _PAIRS.batch(7),
    "pairs by 10": _PAIRS.batch(10),
    "tasks": cr.mix_batches([_EIGHTS, _SCORED.batch(8)]),
    "pairs before the ramp": _FOURS,
    "pairs ramp": _FOURS.then(_EIGHTS, at=(1, 0)),
    "prompts as stored": cr.indices(PROMPTS),
    "prompts": _PROMPTS,
    "prompts skipped": _PROMPTS.skip(2, at=4),
}
SPLITS = {
    "runs": cr.Split(),
    "even": cr.Split(LENGTHS),
    "budget": cr.Split(LENGTHS, budget=24),
    "ones": cr.Split([1] * len(LENGTHS), budget=2),
    "padded, of the dataset": lambda rows: cr.Split(list(map(len, rows["input_ids"])), padded=True),
}
