"""What users' subclasses of Sampler may rely on."""

import copy
import pickle

import pytest

import croupier as cr


class OfTwo(cr.Sampler):
    rank, world_size = 1, 2


class Forwarding(cr.Sampler):
    def set_epoch(self, epoch):
        self.told = epoch
        super().set_epoch(epoch)


class WithOwnState(cr.Sampler):
    def __getstate__(self):
        return vars(self).copy()

    def __setstate__(self, state):
        vars(self).update(state)


class WithSlots(cr.Sampler):
    __slots__ = ("note",)


def test_a_subclass_may_say_which_rank_it_is():
    sampler = OfTwo(cr.indices(6))
    assert (len(sampler), sampler.remaining, list(sampler.track(sampler))) == (3, 3, [1, 3, 5])
    assert (list(sampler), cr.report(sampler).world_size) == ([1, 3, 5], 2)


def test_epochs_calls_a_subclasss_set_epoch():
    sampler = Forwarding(cr.indices(2))
    assert [sampler.told for _ in sampler.epochs(2)] == [0, 1]


@pytest.mark.parametrize("kind", [WithOwnState, WithSlots])
def test_a_subclass_pickles_in_its_own_way(kind):
    sampler = kind(cr.indices(4))
    sampler.note = "mine"
    sampler.seek(1)
    twin = pickle.loads(pickle.dumps(sampler))
    assert (twin.note, list(twin)) == ("mine", [1, 2, 3])


def test_a_copy_goes_its_own_way():
    sampler = cr.Sampler(cr.indices(4))
    sampler.seek(1)
    assert (list(copy.copy(sampler)), sampler.remaining) == ([1, 2, 3], 3)
