"""The torch helpers. Run as a script, this file is the job of the multi-process test."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks._torch_ranks import _describe
from croupier.frameworks.torch import (
    Loader,
    MicroBatches,
    Packed,
    check_ranks,
    collate_packed,
    gather,
    mesh_rank,
)
from tests.frameworks.augmented import Augmented
from tests.launch import run
from tests.plans import flat

LENGTHS = [5, 9, 2, 7, 1, 0, 12, 3, 4]
TOKENS = [np.random.RandomState(length).randint(1, 50, length).tolist() for length in LENGTHS]
PACKS = cr.pack(cr.indices(LENGTHS).shuffle(), LENGTHS, 16)


def on_four_ranks():
    dist.init_process_group("gloo")
    rank, order = dist.get_rank(), cr.indices(7).shuffle()
    squares = (list(range(7)), [index**2 for index in range(7)])

    sampler = cr.Sampler(order)
    check_ranks(sampler)
    assert gather(sampler, [index**2 for index in sampler]) == squares
    assert gather(sampler, torch.tensor(list(sampler)) ** 2) == squares
    with pytest.raises(ValueError, match=r"results\[3\]"):
        gather(sampler, [0] * (1 if rank == 3 else 2))

    with pytest.raises(RuntimeError, match=r"plan.*seed=0.*rank 2.*seed=1.*seed .* differs"):
        check_ranks(cr.Sampler(cr.indices(7).shuffle(seed=rank // 2)))
    with pytest.raises(RuntimeError, match="batch_size: rank 0 has 1, but rank 1 has 2"):
        check_ranks(cr.Sampler(order, batch_size=rank + 1))
    split = cr.Split([1] * 6 + [1 + rank // 3], micro_batches=1)
    with pytest.raises(RuntimeError, match=r"split: rank 0 has .*Split\(.*rank 3 has .*Split\("):
        check_ranks(cr.Sampler(cr.batch_by_group(order, [0] * 7, 7), split=split))
    sampler.set_epoch(5 if rank == 3 else 4)
    with pytest.raises(RuntimeError, match="epoch: rank 0 has 4, but rank 3 has 5"):
        check_ranks(sampler)
    sampler.set_epoch(6)
    sampler.seek(rank % 2)
    with pytest.raises(RuntimeError, match="position: rank 0 has 0, but rank 1 has 4"):
        check_ranks(sampler)

    check_gather_under_splits()
    check_loss_scales(rank)
    check_functions_and_long_plans(rank)
    check_the_meshes_of_accelerate(rank)

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    assert mesh_rank(mesh, "dp") == (rank // 2, 2)
    assert mesh_rank(mesh, "dp", "tp") == (rank, 4)
    with pytest.raises(ValueError, match=r"\('dp', 'tp'\)"):
        mesh_rank(mesh, "data")
    with pytest.raises(ValueError, match=r"\('tp',\)"):
        mesh_rank(mesh["tp"], "dp")
    sampler = cr.Sampler(order, rank=rank // 2, world_size=2)
    results = [index**2 for index in sampler]
    assert gather(sampler, results) == squares
    assert gather(sampler, results, group=mesh.get_group("dp")) == squares
    with pytest.raises(RuntimeError, match="every data-parallel rank"):
        gather(sampler, results, group=mesh.get_group("tp"))
    dist.barrier()
    dist.destroy_process_group()
    print("checked")


def trained(plan, group=None, **options):
    """The weights after two epochs on augmented samples, as one vector."""
    torch.manual_seed(0)
    model, sampler = torch.nn.Linear(5, 1, dtype=torch.float64), cr.Sampler(plan, **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    parallel = DistributedDataParallel(model, process_group=group) if group else model
    loader = Loader(Augmented(), sampler)
    for step in (step for _ in sampler.epochs(2) for step in loader):
        batches = step if isinstance(step, list) else [step]
        for batch, scale, repeats in zip(
            batches, sampler.loss_scales(), sampler.repeats(), strict=True
        ):
            losses = parallel(batch).square().ravel()
            if options.get("remainder") == "pad":
                losses = losses * ~torch.tensor(repeats)
            (losses.sum() * scale).backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.nn.utils.parameters_to_vector(model.parameters())


def check_loss_scales(rank):
    """The last step has one sample."""
    order, everyone, pairs = cr.indices(9).shuffle(), dist.group.WORLD, dist.new_subgroups(2)[0]
    same = partial(torch.testing.assert_close, trained(order, batch_size=4, rank=0, world_size=1))
    same(trained(order, everyone, batch_size=1))
    same(trained(order, pairs, batch_size=2, remainder="pad", rank=rank % 2, world_size=2))
    same = partial(torch.testing.assert_close, trained(order.batch(4), rank=0, world_size=1))
    for split in [cr.Split(), cr.Split(micro_batches=2), cr.Split(LENGTHS, budget=12)]:
        same(trained(order.batch(4), everyone, split=split))
        same(trained(order.batch(4), pairs, split=split, rank=rank % 2, world_size=2))


def check_gather_under_splits():
    plan = cr.indices(LENGTHS).shuffle().batch(7)  # the last step has fewer samples than ranks
    for options in [
        {"split": cr.Split()},
        {"split": cr.Split(), "remainder": "pad"},
        {"split": cr.Split(LENGTHS, padded=True)},
        {"split": cr.Split(LENGTHS, micro_batches=2)},
        {"split": cr.Split(LENGTHS, budget=12)},
    ]:
        sampler = cr.Sampler(plan, **options)
        check_ranks(sampler)
        results = [LENGTHS[index] for step in sampler for index in np.hstack(step)]
        assert gather(sampler, results) == (list(range(len(LENGTHS))), LENGTHS)


def check_functions_and_long_plans(rank):
    def shuffle(epoch):
        return np.random.RandomState(rank if epoch == 2 else epoch).permutation(9)

    for plan in [
        cr.order_from(shuffle, name="mine").shuffle(),
        cr.batches_from(lambda epoch: shuffle(epoch).reshape(3, 3), name="mine"),
    ]:
        cr.Sampler(plan).step(0, epoch=rank)  # only rank 2 has made epoch 2
        check_ranks(cr.Sampler(plan))
        cr.Sampler(plan).step(0, epoch=2 if rank == 3 else 0)
        with pytest.raises(RuntimeError, match=r"make\(2\) of 'mine'.*rank 2.*rank 3.*default_rng"):
            check_ranks(cr.Sampler(plan))
    with pytest.raises(RuntimeError, match=r"seed=0.*seed=1") as caught:
        check_ranks(cr.Sampler(cr.concat(cr.parts([2] * 500)).shuffle(seed=rank)))
    assert len(str(caught.value)) < 1000


def check_the_meshes_of_accelerate(rank):
    from accelerate import ParallelismConfig

    for sizes, expected in [
        ({"dp_replicate_size": 2, "dp_shard_size": 2}, (rank, 4)),
        ({"dp_shard_size": 2, "tp_size": 2}, (rank // 2, 2)),
        ({"dp_shard_size": 2, "cp_size": 2}, (rank // 2, 2)),
        ({"dp_replicate_size": 4}, (rank, 4)),
        ({"tp_size": 4}, (0, 1)),
    ]:
        mesh = ParallelismConfig(**sizes).build_device_mesh("cpu")
        assert mesh_rank(mesh, "dp") == mesh_rank(mesh, "dp_replicate", "dp_shard") == expected
        with pytest.raises(ValueError, match="mesh_dim_names"):
            mesh_rank(mesh, "dp_shards")
    with pytest.raises(TypeError, match="give the sampler no rank"):
        mesh_rank(ParallelismConfig(sp_size=4).build_device_mesh("cpu"), "dp")


def test_ranks_compare_a_split_without_sending_its_lengths():
    sampler = cr.Sampler(cr.indices(10**4).batch(8), split=cr.Split(range(10**4)))
    assert len(pickle.dumps(_describe(sampler))) < 2000


def test_collectives_and_meshes_on_four_ranks():
    assert run(4, __file__).count("checked") == 4


def test_one_process_needs_no_group():
    sampler = cr.Sampler(cr.indices(3).shuffle())
    check_ranks(sampler)
    assert gather(sampler, (-index for index in sampler)) == ([0, 1, 2], [0, -1, -2])


def test_packs_become_one_row_or_padded_rows():
    packs = [[[7, 8], {"input_ids": [1, 2, 3], "labels": [1, -100, 3]}], [[], torch.tensor([9])]]
    joined, padded = collate_packed(packs), collate_packed(packs, pad_to=5, pad_id=4)
    assert {key: torch.as_tensor(value).tolist() for key, value in joined.items()} == {
        "input_ids": [[7, 8, 1, 2, 3, 9]],
        "labels": [[-100, 8, -100, -100, 3, -100]],
        "position_ids": [[0, 1, 0, 1, 2, 0]],
        "cu_seq_lens_q": [0, 2, 5, 6],
        "cu_seq_lens_k": [0, 2, 5, 6],
        "max_length_q": 3,
        "max_length_k": 3,
        "use_cache": False,
    }
    assert padded["input_ids"][1].tolist() == [9, 4, 4, 4, 4]
    assert padded["labels"][1].tolist() == [-100] * 5
    assert padded["cu_seq_lens_q"].tolist() == [0, 2, 5, 6, 10]
    with pytest.raises(ValueError, match="pack 0 has 5 tokens"):
        collate_packed(packs, pad_to=4)


@pytest.mark.parametrize("pad_to", [None, 7])
def test_a_samples_own_positions_cut_it_into_pieces(pad_to):
    whole = {"input_ids": np.array([1, 2, 3, 4, 5, 6]), "position_ids": [0, 1, 0, 0, 1, 2]}
    empty = {"input_ids": [], "position_ids": []}
    collate = partial(collate_packed, pad_to=pad_to, seq_idx=True)
    pieces = collate([[[1, 2], [3], [4, 5, 6]], [[7, 8]]])
    torch.testing.assert_close(collate([[whole, empty], [[7, 8]]]), pieces)
    assert pieces["seq_idx"][0, :6].tolist() == [0, 0, 1, 2, 2, 2]


@pytest.mark.parametrize("positions", [[1, 2, 3], [0, 2, 3], [0, 1], [[0, 1, 2]], [0, -1, 0]])
def test_positions_that_hide_a_boundary_are_refused(positions):
    with pytest.raises(ValueError, match="counting up from 0"):
        collate_packed([{"input_ids": [7, 8, 9], "position_ids": positions}])


class Rows(list):
    def __getitems__(self, indices):
        self.reads.append(indices)
        return [self[index] for index in indices]


def test_a_pack_or_micro_batch_is_read_in_one_call():
    rows = Rows("abcde")
    steps = cr.Sampler(cr.subset([0, 3, 1, 4, 2]).batch(3), split=cr.Split(micro_batches=2))
    for dataset, expected in [
        (Packed(rows), [[["a", "d"], ["b"]], [["e"], ["c"]]]),
        (MicroBatches(rows, "".join), [["ad", "b"], ["e", "c"]]),
    ]:
        rows.reads = []
        assert list(DataLoader(dataset, batch_sampler=steps, collate_fn=list)) == expected
        assert rows.reads == [[0, 3], [1], [4], [2]]


def test_a_dataset_that_collates_what_it_reads_still_gives_samples():
    class Collating(list):
        def __getitems__(self, indices):
            return {"letters": [self[index] for index in indices]}

    assert Packed(Collating("abc"))[[2, 0]] == ["c", "a"]


def test_micro_batches_refuse_what_is_none():
    sampler = cr.Sampler(cr.subset([3, 4]).batch(2), split=cr.Split())
    with pytest.raises(TypeError, match=r"got 3; give the sampler split="):
        list(DataLoader(MicroBatches(range(5), list), batch_sampler=sampler))
    with pytest.raises(TypeError, match="collate_fn must be a function"):
        MicroBatches(range(5), None)


@pytest.mark.parametrize(
    "wrap", [list, tuple, np.array, torch.tensor, lambda ids: {"input_ids": ids}]
)
def test_one_pack_at_a_time_works_with_either_dataset(wrap):
    data, expected = (
        [wrap(ids) for ids in TOKENS],
        [flat([TOKENS[i] for i in p]) for p in PACKS.tolist()],
    )
    for loader in [
        DataLoader(data, batch_sampler=cr.Sampler(PACKS), collate_fn=collate_packed),
        DataLoader(Packed(data), None, sampler=cr.Sampler(PACKS), collate_fn=collate_packed),
        DataLoader(Packed(data), sampler=cr.Sampler(PACKS), collate_fn=collate_packed),
    ]:
        assert [batch["input_ids"][0].tolist() for batch in loader] == expected
    with pytest.raises(TypeError, match="give the sampler a batch_size"):
        next(iter(DataLoader(Packed(data), batch_sampler=cr.Sampler(PACKS))))


@pytest.mark.parametrize("pad_to", [None, 16])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@torch.no_grad()
def test_the_packed_loss_equals_the_unpacked_one(pad_to, attention):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.5, **sizes)
    config._attn_implementation = attention
    model = LlamaForCausalLM(config).eval()
    alone = [torch.tensor([ids]) for ids in TOKENS if len(ids) > 1]
    total = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone)
    expected = total.item() / sum(ids.numel() - 1 for ids in alone)

    loader = DataLoader(
        Packed(TOKENS),
        batch_sampler=cr.Sampler(PACKS, batch_size=len(PACKS)),
        collate_fn=lambda packs: collate_packed(packs, pad_to=pad_to),
    )
    (batch,) = loader
    assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-5)
    leaking = model(batch["input_ids"], labels=batch["labels"])
    assert leaking.loss.item() != pytest.approx(expected, rel=1e-3)


def test_it_matches_the_flattening_collator_of_transformers():
    from transformers import DataCollatorWithFlattening

    samples = [{"input_ids": ids} for ids in TOKENS if ids]
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)(samples)
    torch.testing.assert_close(collate_packed(samples), {**theirs, "use_cache": False})
    theirs = DataCollatorWithFlattening(return_seq_idx=True)(samples)
    torch.testing.assert_close(collate_packed(samples, seq_idx=True)["seq_idx"], theirs["seq_idx"])


if __name__ == "__main__":
    on_four_ranks()
