"""The order of one corpus's sequences. It needs no corpus, since it only numbers them."""

from collections.abc import Iterable, Iterator
from typing import Any

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier._base.call import Call, operation
from croupier._base.claims import Claim
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier.plans.order import OrderPlan, within
from croupier.public import Order

STRIDE, EPOCHS = 2**40, 2**22  # an index is epoch × STRIDE + place


def cut_of(tokens: int, length: int, seed: Seed, window: int, overlap: int) -> dict[str, Any]:
    words = [*seed] if isinstance(seed, tuple) else [seed]
    return {"tokens": tokens, "length": length, "seed": words, "window": window, "overlap": overlap}


def describe(documents: int, tokens: int) -> str:
    return f"<{tokens:,} tokens in {documents:,} document{'s' * (documents != 1)}>"


def part(
    documents: int,
    tokens: int,
    offsets: list[int],
    length: int,
    *,
    start: int = 0,
    seed: Seed = 0,
    window: int = 1024,
    overlap: int = 0,
) -> Order:
    """Fingerprints and saved plans hold this call, so its name and defaults must stay."""
    size = checks.count("tokens", tokens) // checks.count("length", length, least=1)
    start = checks.count("start", start, most=STRIDE - size)
    claim = Claim(
        start, start + size, "", 0, None, {}, cut_of(tokens, length, seed, window, overlap)
    )
    options = {"start": start, "seed": seed, "window": window, "overlap": overlap}
    call = _PartCall(part, documents, tokens, offsets, length, **options)
    return Order(_Part(call, claim))


operation(part, "tokens._part")


class _PartCall(Call):
    """Prints as what the user wrote."""

    def _text(self) -> Iterator[str]:
        documents, tokens, _, length = self.args
        options, corpora = dict(self.options), describe(documents, tokens)
        if start := options.pop("start", 0):
            corpora = f"[<{start:,} sequences>, {corpora}]"
        shown = "".join(f", {name}={value}" for name, value in options.items())
        yield f"tokens.Sequences({corpora}, {length}{shown}).parts[{-1 if start else 0}]"


class _Part(OrderPlan):
    def __init__(self, call: Call, claim: Claim) -> None:
        self._start, bound = claim.start, (EPOCHS - 1) * STRIDE + claim.stop
        super().__init__(call, claim.stop - claim.start, epochs=EPOCHS, bound=bound, claims=[claim])

    def take(self, positions: Ints, epoch: int) -> Ints:
        if epoch >= EPOCHS:
            raise ValueError(
                f"{self} is asked for epoch {epoch:,}, but a token stream has only 2**22; "
                "give the corpus fewer passes, as cr.cap_weights does"
            )
        return positions + (epoch * STRIDE + self._start)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return within(positions, [sample - epoch * STRIDE - self._start])

    def samples(self) -> Samples:
        for epoch in (1, 0):  # an array that these would look up is thus refused at once
            first = epoch * STRIDE + self._start
            yield range(first, first + self.size)
