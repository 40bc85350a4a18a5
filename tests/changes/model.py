"""A slow model of changed plans. It replays a job item by item, from the laws alone."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import croupier as cr
from tests.plans import items_of, quietly


@dataclass
class Recipe:
    """A plan, in the parts that the laws speak of."""

    order: object = None  # or else a mix of:
    sources: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    size: int = 0
    seed: int = 0
    batch: object = None  # a function of the order
    cycle: int | None = None

    def unbatched(self):
        if not self.sources:
            return self.order
        if isinstance(self.sources[0], cr.Order):
            return quietly(cr.mix)(self.sources, self.weights, size=self.size, seed=self.seed)
        return cr.mix_batches(self.sources, self.weights, num_batches=self.size, seed=self.seed)

    def plan(self):
        plan = quietly(self.batch)(self.unbatched()) if self.batch else self.unbatched()
        return plan if self.cycle is None else plan.cycle(self.cycle)

    def sources_in(self, epoch):
        marks = cr.parts([1] * len(self.sources))
        places = cr.mix(marks, self.weights, size=self.size, seed=self.seed).to_numpy(epoch)
        return [self.sources[place] for place in places]


def item_of(source, draw):
    for epoch in count():
        items = items_of(source, epoch)
        if draw < len(items):
            return items[draw]
        draw -= len(items)


class Job:
    """`left` is what the epoch has not dealt of its order, as (item, source, draw number)."""

    def __init__(self, recipe):
        self.recipe, self.epoch = recipe, 0
        self.used = defaultdict(set)  # each source's draws that have been dealt
        self.begin_epoch()

    def begin_epoch(self):
        self.dealt = []
        self.take_from(self.recipe)
        self.batch_afresh()

    def take_from(self, recipe):
        if not recipe.sources:
            self.left = [(item, None, None) for item in items_of(recipe.order, self.epoch)]
            for item in self.dealt:
                self.strike(item)
            return
        self.left, promised = [], set()
        for source in recipe.sources_in(self.epoch)[len(self.dealt) :]:
            draw = next(
                n for n in count() if n not in self.used[source] and (source, n) not in promised
            )
            promised.add((source, draw))
            self.left.append((item_of(source, draw), source, draw))

    def batch_afresh(self):
        items, batch = [item for item, *_ in self.left], self.recipe.batch
        self.queue = quietly(batch)(cr.subset(items)).tolist() if batch else items

    def strike(self, item):
        for entry in self.left:
            if entry[0] == item:
                self.left.remove(entry)
                self.used[entry[1]].add(entry[2])
                return

    def end_epoch(self):
        for item, *_ in list(self.left):
            self.strike(item)
        self.epoch += 1
        self.begin_epoch()

    def deal(self):
        while not self.queue:
            self.end_epoch()
        item = self.queue.pop(0)
        for each in item if self.recipe.batch else [item]:
            self.strike(each)
            self.dealt.append(each)
        return item

    def then(self, new):
        if self.dealt and not self.queue:
            self.end_epoch()
        old, self.recipe = self.recipe, new
        if old.unbatched() != new.unbatched():
            self.take_from(new)
        if old.plan() != new.plan():
            self.batch_afresh()

    def passes(self, sources):
        used = {source: len(self.used[source]) for source in sources}
        if self.dealt and not self.queue:  # what a batching drops is dealt when the epoch ends
            for _, source, _ in self.left:
                used[source] = used.get(source, 0) + 1
        return {source: used[source] / len(source) for source in sources}


class Run:
    """A job, and the items that it has given so far, by epoch."""

    def __init__(self, recipe):
        self.job, self.cycle, self.epochs = Job(recipe), recipe.cycle, [[]]

    @property
    def place(self):
        return len(self.epochs) - 1, len(self.epochs[-1])

    @property
    def room(self):
        """How many items the epoch still holds."""
        return self.cycle - len(self.epochs[-1]) if self.cycle else len(self.job.queue)

    def next_epoch(self):
        self.epochs.append([])
        if not self.cycle:
            self.job.end_epoch()

    def advance(self, steps):
        """Deals that many items, where going on to the next epoch takes a step too."""
        for _ in range(steps):
            if self.room:
                self.epochs[-1].append(self.job.deal())
            else:
                self.next_epoch()

    def settle(self):
        """The end of an epoch that has dealt anything means the start of the next."""
        if not self.room and (self.cycle or self.job.dealt):
            self.next_epoch()

    def skip(self, count):
        for _ in range(count):
            self.job.deal()

    def finish(self, more):
        for _ in range(more + 1):
            self.advance(self.room + 1)
        return self.epochs[:-1]
