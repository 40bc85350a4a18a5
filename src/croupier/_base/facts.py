"""What is known of a plan without reading it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from croupier._base.arrays import Numbers
from croupier._base.claims import Claim, joined
from croupier._base.maker import Maker


class Limit(NamedTuple):
    """The lengths that a plan batches by, and its budget or capacity if it has just one."""

    lengths: Numbers | None = None
    most: float | None = None

    @staticmethod
    def common(limits: Iterable["Limit"]) -> "Limit":
        """As much of a limit as they all have alike."""
        lengths, most = next(limits := iter(limits), Limit())
        for each in limits:
            if lengths is None or each.lengths is None or not np.array_equal(each.lengths, lengths):
                return Limit()
            most = most if each.most == most else None
        return Limit(lengths, most)


class Facts(NamedTuple):
    """A flag is a promise, and may be false where it is not known."""

    # A plan says these for itself.
    is_batched: bool = False  # its items are lists of indices
    read_ahead: int = 256  # how many items to ask for at once
    same_length: bool = False  # every epoch has as many items
    same_samples: bool = False  # every epoch holds the same samples
    same_every_epoch: bool = False  # and in the same places
    # It inherits these.
    bound: int = 0  # every index is below it
    limit: Limit = Limit()  # what its batches are held to
    min_size: int = 1  # the fewest samples that it was asked to put in a batch
    drops_last: bool = False  # it leaves out samples that fill no batch
    repeats: bool = False  # an epoch may draw a sample several times
    epochs: float = math.inf  # how many it has
    held: int = 0  # about how many samples it batches at once
    claims: Sequence[Claim] = ()  # the data that it was made for, where that is known
    lanes: tuple[Any, ...] = ()  # the shuffles in lanes that it draws from
    makers: tuple[Maker, ...] = ()  # the users' functions in it
    sources: Sequence[Any] = ()  # the plans of the mix that it is, or that it is made from
    names: Mapping[Any, str] = {}  # of those that have one; of two with one name, the later is last

    @staticmethod
    def of(inner: "Facts | None", parts: Sequence["Facts"], **own: Any) -> "Facts":
        parts = [inner, *parts] if inner else parts
        first = parts[0][-len(_INHERITED) :] if parts else ()
        inherited: dict[str, Any] = dict(zip(_INHERITED, first, strict=False))
        if not inner:
            inherited |= _UNMIXED
        if len(parts) > 1:
            each: Any = Facts._make(zip(*parts, strict=True))  # a tuple for each field
            inherited.update(
                bound=max(each.bound),
                limit=Limit.common(each.limit),
                min_size=min(each.min_size),
                drops_last=any(each.drops_last),
                repeats=any(each.repeats),
                epochs=min(each.epochs),
                held=sum(each.held),
                claims=joined(each.claims),
                lanes=tuple(dict.fromkeys(chain(*each.lanes))),
                makers=tuple(dict.fromkeys(chain(*each.makers))),
            )
        return Facts(**inherited | own)


_UNMIXED: dict[str, Any] = {"sources": (), "names": {}}
_INHERITED = Facts._fields[Facts._fields.index("bound") :]
