"""A whole job, put through any sequence of operations, against a model made of plain lists.

The model knows a place and a list of changes. Each step must hold the next items of the plan that
makes those changes in sequence, which tests/changes/test_laws.py checks item by item.
"""

import json
import pickle
from collections import Counter
from itertools import islice

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import croupier as cr
from tests import plans
from tests.changes.recipes import KINDS, families
from tests.plans import flat, job, splits
from tests.sampler.loaders import Prefetching

LAST_EPOCH = 10**6


def in_sequence(plan, changes):
    for at, new, count in changes:
        plan = plan.skip(count, at=at) if new is None else plan.then(new, at=at)
    return plan


class Job(RuleBasedStateMachine):
    @initialize(data=st.data(), kind=st.sampled_from([*KINDS, "any", "any"]))
    def start(self, data, kind):
        self.has_lengths = "token" not in kind
        if kind == "any":
            self.base = data.draw(plans.plans | plans.at_least_two)
            self.news = st.just(self.base)
        else:
            self.news = data.draw(families(kind)).map(lambda recipe: recipe.plan())
            self.base = data.draw(self.news)
        self.plan, self.place, self.samplers, self.begun = self.base, (0, 0), [], []
        for ahead in data.draw(st.lists(st.integers(0, 5), max_size=2)):
            self.change(data, ahead, data.draw(st.none() | st.integers(0, 2)))
        self.script = self.plan
        self.launch(data)
        self.train(1)
        self.save()

    def launch(self, data):
        facts, self.micro_batches = self.script._plan.facts, 0
        remainder = data.draw(st.sampled_from(["spread", "spread", "pad"]))
        options = {"batch_size": data.draw(st.none() | st.integers(1, 3)), "remainder": remainder}
        if facts.is_batched and data.draw(st.booleans()):
            has_lengths = self.has_lengths and facts.min_size == 1
            split = data.draw(splits())["split"] if has_lengths else cr.Split(micro_batches=2)
            options = {"split": split, "min_size": None if split.budget else data.draw(plans.maybe)}
            self.micro_batches = data.draw(st.sampled_from([0, split.micro_batches or 0]))
        elif not facts.is_batched:
            options["min_size"] = data.draw(st.integers(1, options["batch_size"] or 1))
        self.samplers = job(self.script, data.draw(st.integers(1, 3)), **options)
        ahead = data.draw(st.integers(0, 4))
        self.is_tracked = bool(self.micro_batches) or data.draw(st.booleans())
        self.loaders = [
            each.track(Prefetching(each, ahead), flat=bool(self.micro_batches))
            if self.is_tracked
            else each
            for each in self.samplers
        ]
        self.loops = [self.loop(each) for each in self.loaders]
        self.is_running, self.begun = False, []  # the micro-batches of a step so far

    def loop(self, loader):
        """As the manual has it. It stops at None after each pass."""
        for _ in loader.sampler.epochs(LAST_EPOCH):
            for step in loader:  # noqa: UP028
                yield step
            yield None

    @rule(steps=st.integers(1, 6))
    def train(self, steps):
        for _ in range(steps):
            step, self.is_running = [next(each) for each in self.loops], True
            if None in step:
                assert step == [None] * len(step)
                self.check_end()
                continue
            self.begun.append(step)
            if len(self.begun) >= self.micro_batches:
                self.check(flat(self.begun))
                self.begun = []
            elif self.found != self.place:  # the first step of an epoch has begun
                assert self.place[1] == self.plan.length(self.place[0])
                self.place = self.found[0], 0

    def check_end(self):
        if self.found != self.place:  # an empty epoch
            assert self.place[1] == self.plan.length(self.place[0])
            self.place = self.place[0] + 1, 0
        assert self.place[1] == self.plan.length(self.place[0])

    def check(self, samples):
        (epoch, start), (now, stop) = self.place, self.found
        if now != epoch:
            assert (now, start) == (epoch + 1, self.plan.length(epoch))
            start = 0
        expected, first = flat(self.plan.tolist(now)[start:stop]), self.samplers[0]
        assert Counter(samples) >= Counter(expected)
        if first.options.split:
            assert (stop - start, set(samples)) == (1, set(expected))
            assert not self.is_tracked or first.total() == len(samples)
        else:
            assert len(samples) == len(expected) or not first.remaining
        self.place = now, stop

    @property
    def found(self):
        state = self.samplers[0].state_dict()
        return state["epoch"], state["position"]

    @precondition(lambda self: self.is_running)
    @rule(whole=st.booleans())
    def look(self, whole):
        """At one batch; or at a whole pass, where the loop has made more than a look itself."""
        whole &= self.samplers[0]._cursor.now.done > 1 and self.samplers[0].remaining > 0
        for loader in self.loaders:
            loader.sampler._cursor._restarts = None, 0  # Hypothesis may look any number of times
            list(islice(loader, None if whole else 1))

    @rule()
    def look_without_touching(self):
        for sampler in self.samplers:
            iter(sampler), len(sampler), sampler.remaining, sampler.passes()

    @rule(data=st.data(), ahead=st.sampled_from([0, 0, 1, 3]), count=st.none() | st.integers(0, 3))
    def change(self, data, ahead, count):
        """Here or later, and so perhaps before changes that the plan holds."""
        at = self.place[0], self.place[1] + ahead + bool(self.begun)
        new = data.draw(self.news) if count is None else None
        try:
            plan = in_sequence(self.plan, [(at, new, count)])
        except ValueError as error:
            assert "has only" in str(error)  # noqa: PT017
            return
        self.replan(plan)

    @precondition(lambda self: self.plan.changes)
    @rule(data=st.data())
    def remove_a_change(self, data):
        change = data.draw(st.sampled_from(self.plan.changes))
        try:
            plan = self.plan.without(change)
        except ValueError as error:
            assert "no longer fits" in str(error)  # noqa: PT017
            return
        if change.at >= (self.place[0], self.place[1] + bool(self.begun)):
            self.replan(plan)

    def replan(self, plan):
        assert plan == in_sequence(self.base, plan.changes)
        assert [each.at for each in plan.changes] == sorted(each.at for each in plan.changes)
        past = self.samplers and self.past()
        for sampler in self.samplers:
            sampler.replan(plan)
        self.plan = in_sequence(self.base, plan.changes)
        assert (self.samplers and self.past()) == past

    def past(self):
        """The items so far; and under a split, every rank's steps."""
        (epoch, position), first = self.place, self.samplers[0]
        ranks = range(first.world_size * bool(first.options.split))
        steps = [first.step(k, epoch=epoch, rank=rank) for rank in ranks for k in range(position)]
        return first.plan.tolist(epoch)[:position], steps

    @rule()
    def save(self):
        self.saved = json.dumps(self.samplers[-1].state_dict()), self.plan, self.place

    @precondition(lambda self: not self.begun)
    @rule()
    def roll_back(self):
        state, self.plan, self.place = self.saved
        for sampler in self.samplers:
            sampler.load_state_dict(json.loads(state))
        assert self.samplers[0].plan == self.plan

    @rule(data=st.data())
    def kill_and_resume(self, data):
        """From the script's own plan."""
        self.launch(data)
        self.roll_back()

    @invariant()
    def every_rank_has_the_models_state(self):
        assert self.found == self.place
        assert all(each.state_dict() == self.samplers[0].state_dict() for each in self.samplers)
        twin = pickle.loads(pickle.dumps(self.samplers[0]))
        assert twin.state_dict() == self.samplers[0].state_dict()


TestJob = Job.TestCase
TestJob.settings = settings(max_examples=2 * settings().max_examples, stateful_step_count=25)
