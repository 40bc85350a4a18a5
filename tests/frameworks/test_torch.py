"""The torch helpers. Run as a script, this file is the job of the multi-process test."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks.torch import Packed, check_ranks, collate_packed, gather, mesh_rank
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
    sampler.set_epoch(5 if rank == 3 else 4)
    with pytest.raises(RuntimeError, match="epoch: rank 0 has 4, but rank 3 has 5"):
        check_ranks(sampler)
    sampler.set_epoch(6)
    sampler.seek(rank % 2)
    with pytest.raises(RuntimeError, match="position: rank 0 has 0, but rank 1 has 4"):
        check_ranks(sampler)

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    assert mesh_rank(mesh, "dp") == (rank // 2, 2)
    assert mesh_rank(mesh, "dp", "tp") == (rank, 4)
    with pytest.raises(ValueError, match=r"\('dp', 'tp'\)"):
        mesh_rank(mesh, "data")
    sampler = cr.Sampler(order, rank=rank // 2, world_size=2)
    results = [index**2 for index in sampler]
    assert gather(sampler, results) == squares
    assert gather(sampler, results, group=mesh.get_group("dp")) == squares
    with pytest.raises(RuntimeError, match="every data-parallel rank"):
        gather(sampler, results, group=mesh.get_group("tp"))
    dist.barrier()
    dist.destroy_process_group()
    print("checked")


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


if __name__ == "__main__":
    on_four_ranks()
