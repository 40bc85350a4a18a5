"""A job that replans, is killed, and resumes on other ranks, against the slow model."""

import copy
import json
import pickle

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import croupier as cr
from tests.changes.model import Run
from tests.changes.recipes import KINDS, change, families
from tests.plans import flat, job, splits
from tests.sampler.loaders import Prefetching


class ChangingJob(RuleBasedStateMachine):
    """Each step must hold the model's next items, so nothing is lost, repeated or out of turn."""

    @initialize(data=st.data(), kind=st.sampled_from(KINDS))
    def start(self, data, kind):
        self.recipes, self.has_lengths = data.draw(families(kind)), "token" not in kind
        recipe = data.draw(self.recipes)
        self.run = Run(recipe)
        self.launch(data, recipe.plan())
        self.save()

    def launch(self, data, plan):
        options = {"batch_size": data.draw(st.none() | st.integers(1, 3))}
        if plan._is_batched and data.draw(st.booleans()):
            split = data.draw(splits())["split"] if self.has_lengths else cr.Split(micro_batches=2)
            options = {"split": split}
        self.samplers = job(plan, data.draw(st.integers(1, 3)), **options)
        ahead = data.draw(st.none() | st.integers(0, 4))
        self.loaders = [
            each if ahead is None else each.track(Prefetching(each, ahead))
            for each in self.samplers
        ]
        self.passes, self.is_split = [iter(()) for _ in self.loaders], "split" in options

    @property
    def place(self):
        state = self.samplers[0].state_dict()
        return state["epoch"], state["position"]

    @rule(steps=st.integers(1, 6))
    def train(self, steps):
        for _ in range(steps):
            if None in (step := [next(each, None) for each in self.passes]):
                self.passes = [iter(loader) for loader in self.loaders]
                step = [next(each, None) for each in self.passes]
            if None not in step:
                self.check(flat(step))

    def check(self, samples):
        epoch, position = self.place
        while self.run.place[0] < epoch:
            assert not self.run.room
            self.run.next_epoch()
        before = self.run.place[1]
        self.run.advance(position - before)
        expected = flat(self.run.epochs[epoch][before:])
        if self.is_split:
            assert (position - before, set(samples)) == (1, set(expected))
        elif self.samplers[0].remaining:
            assert sorted(samples) == sorted(expected)
        for sample in expected:
            samples.remove(sample)

    @rule(data=st.data())
    def replan(self, data):
        if self.run.place != self.place:  # a change already lies at the next epoch's start
            return
        first = self.samplers[0]
        plan = change(data.draw, self.recipes, first.plan, self.run, first.state_dict())
        for sampler in self.samplers:
            sampler.replan(plan)

    @rule()
    def save(self):
        first = self.samplers[0]
        self.saved = (
            json.dumps(first.state_dict()),
            pickle.dumps(first.plan),
            copy.deepcopy(self.run),
        )

    @rule(data=st.data())
    def kill_and_resume(self, data):
        state, plan, run = self.saved
        self.run = copy.deepcopy(run)
        self.launch(data, pickle.loads(plan))
        for sampler in self.samplers:
            sampler.load_state_dict(json.loads(state))

    @invariant()
    def all_ranks_have_one_state(self):
        assert all(each.state_dict() == self.samplers[0].state_dict() for each in self.samplers)


TestChangingJob = ChangingJob.TestCase
TestChangingJob.settings = settings(stateful_step_count=20)
