"""A whole job, put through any sequence of operations, against a model made of plain lists."""

import json
import warnings

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.plans import flat, items_of, job, plans, quietly, splits
from tests.sampler.loaders import Prefetching

geometries = st.tuples(
    st.integers(1, 5),
    st.none() | st.integers(1, 3),
    st.sampled_from(["spread", "spread", "pad", "drop", "uneven"]),
    st.none() | st.integers(0, 4),
    st.none() | splits(),
)


class Job(RuleBasedStateMachine):
    @initialize(plan=plans, geometry=geometries)
    def start(self, plan, geometry):
        self.plan = plan
        self.launch(geometry)
        self.move(0, 0)
        self.saved = self.samplers[0].state_dict()

    def launch(self, geometry):
        self.ranks, batch_size, self.remainder, ahead, split = geometry
        self.stride = self.ranks * (batch_size or 1)
        has_a_step = self.plan._same_length and len(self.plan) >= self.stride
        if self.remainder == "drop" and not has_a_step:
            self.remainder = "pad"
        options = {"batch_size": batch_size, "remainder": self.remainder}
        self.is_split = split is not None and self.plan._is_batched and self.plan._min_size() == 1
        if self.is_split:  # its own remainder never changes the steps
            options, self.stride, self.remainder = split, 1, "spread"
        self.samplers = job(self.plan, self.ranks, **options)
        self.loaders = [
            each if ahead is None else each.track(Prefetching(each, ahead))
            for each in self.samplers
        ]

    def move(self, epoch, position, moves_on=False):
        self.epoch, self.origin, self.position = epoch, position, position
        self.items = items_of(self.plan, epoch)
        self.moves_on, self.has_completed = moves_on, False

    def steps_for(self, items):
        return items // self.stride if self.remainder == "drop" else -(-items // self.stride)

    @rule(limit=st.integers(1, 12))
    def iterate(self, limit):
        """Makes up to `limit` steps, and so either breaks off or completes the pass."""
        if self.moves_on:
            self.move(self.epoch + 1, 0)
        steps = self.steps_for(len(self.items) - self.origin)
        completes = limit >= steps - (self.remainder == "uneven")
        passes = [iter(loader) for loader in self.loaders]
        got = [list(each) if completes else [next(each) for _ in range(limit)] for each in passes]
        self.position = self.samplers[0].state_dict()["position"]
        if completes:
            assert self.position == len(self.items)
            assert len(got[0]) == steps
            assert self.remainder == "uneven" or {len(own) for own in got} == {steps}
        (self.check_whole_steps if self.is_split else self.check_turns)(got, completes, steps)
        self.moves_on = self.has_completed = completes

    def check_turns(self, got, completes, steps):
        if not completes and len(got[0]) < steps - 1:
            for rank, own in enumerate(got):
                stop = self.origin + len(own) * self.stride
                assert flat(own) == flat(self.items[self.origin + rank : stop : self.ranks])
        seen = []
        for sampler, own in zip(self.samplers, map(flat, got), strict=True):
            seen += own[: len(own) - sampler.padding * completes]
        stop = min(self.position, self.origin + steps * self.stride)
        assert sorted(seen) == sorted(flat(self.items[self.origin : stop]))

    def check_whole_steps(self, got, completes, steps):
        kept = []
        for batch, *step in zip(self.items[self.origin : self.position], *got, strict=True):
            samples = flat(step)  # the batch, less its last samples or with its first again
            assert sorted(samples) == sorted((batch * len(samples))[: len(samples)])
            kept += batch[: len(samples)]
        if completes:
            assert self.samplers[0].collect(map(flat, got))[1] == sorted(kept)

    @rule(more=st.integers(0, 2), limit=st.integers(1, 12))
    def loop_over_epochs(self, more, limit):
        first = self.epoch + self.moves_on
        if not self.moves_on and self.position == len(self.items):
            return  # a pinned end and an empty epoch are unfinished or not by how they came about
        loops = [sampler.epochs(first + more) for sampler in self.samplers]
        for epoch in range(first, first + more):
            assert {next(loop) for loop in loops} == {epoch}
            if epoch != self.epoch:
                self.move(epoch, 0)
            self.iterate(limit)
        assert [list(loop) for loop in loops] == [[]] * self.ranks

    @rule(rank=st.integers(0, 4))
    def save(self, rank):
        self.saved = json.loads(json.dumps(self.samplers[rank % self.ranks].state_dict()))

    @rule(geometry=geometries)
    def restart(self, geometry):
        self.launch(geometry)
        for sampler in self.samplers:
            sampler.load_state_dict(self.saved)
        self.move(self.saved["epoch"], self.saved["position"])
        self.moves_on = self.position == len(self.items)

    @rule(epoch=st.integers(0, 3))
    def set_epoch(self, epoch):
        with warnings.catch_warnings(action="ignore"):
            for sampler in self.samplers:
                sampler.set_epoch(epoch)
        if epoch != self.epoch or self.has_completed:
            self.move(epoch, 0)
        self.moves_on = False

    @rule(step=st.integers(0, 12))
    def seek(self, step):
        step = min(step, max(self.steps_for(len(self.items)) - 2, 0))
        for sampler in self.samplers:
            quietly(sampler.seek)(step)  # a resume may have been between two steps
        self.move(self.epoch, step * self.stride)

    @rule()
    def look_without_touching(self):
        for sampler in self.samplers:
            iter(sampler), len(sampler), self.is_split or sampler.padding

    @invariant()
    def every_rank_has_the_models_state(self):
        for sampler in self.samplers:
            state = sampler.state_dict()
            assert (state["epoch"], state["position"]) == (self.epoch, self.position)
        assert len(self.samplers[0]) == self.steps_for(len(self.items))
        assert self.samplers[0].remaining == self.steps_for(len(self.items) - self.position)


TestJob = Job.TestCase
TestJob.settings = settings(max_examples=2 * settings().max_examples, stateful_step_count=25)
