"""What needs no second process. Frameworks are slow to import, so each test does that itself."""

from functools import partial

import pytest
import torch

import croupier as cr
from croupier.frameworks.torch import collate_packed

ROWS = [[2 + index] * (2 + index % 5) for index in range(20)]
LENGTHS = [len(row) for row in ROWS]
PACKS = cr.pack(cr.indices(ROWS), LENGTHS, 10)
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
ATTENTION = {"intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
CONFIGS = {
    "llama": ATTENTION,
    "lfm2": {**ATTENTION, "layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4, "head_dim": 8, "n_groups": 1, "state_size": 4, "chunk_size": 4},
    "mixtral": {**ATTENTION, "num_local_experts": 4},
    "bloom": {"n_head": 2},
    "mpt": {"n_heads": 2},
    "mamba": {},
}


@pytest.fixture(autouse=True)
def _no_state_left():
    from accelerate.state import AcceleratorState, GradientState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def tiny(kind="llama"):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, **CONFIGS[kind]}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes))


def with_plans(trainer):
    from croupier.frameworks.transformers import PlanMixin

    return type("PlanTrainer", (PlanMixin, trainer), {})


def tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1}, "<pad>"))
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def packs_of(dataset):
    return cr.pack(cr.indices(dataset), [len(ids) for ids in dataset["input_ids"]], 10)


@pytest.fixture
def trainer(tmp_path):
    from transformers import Trainer, TrainingArguments

    def make(model=None, dataset=ROWS, plan=PACKS, collate=collate_packed, base=Trainer):
        args = TrainingArguments(tmp_path, num_train_epochs=1, **QUIET)
        return with_plans(base)(model or tiny(), args, collate, dataset, plan=plan)

    return make


@pytest.fixture
def sft(tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    def make(plan, labels=ROWS, **options):
        return with_plans(SFTTrainer)(
            tiny(),
            SFTConfig(str(tmp_path), bf16=False, **QUIET, **options),
            train_dataset=Dataset.from_dict({"input_ids": ROWS, "labels": labels}),
            processing_class=tokenizer(),
            plan=plan,
        )

    return make


def test_it_asks_for_seq_idx_unless_told_not_to(trainer):
    for collate, has_it in [
        (collate_packed, True),
        (partial(collate_packed, pad_to=10), True),
        (partial(collate_packed, seq_idx=False), False),
    ]:
        batch = next(iter(trainer(collate=collate).get_train_dataloader()))
        assert ("seq_idx" in batch) == has_it


def test_a_model_that_takes_no_seq_idx_gets_none(trainer):
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = tiny()

        def forward(self, input_ids, labels, position_ids):
            return self.inner(input_ids, labels=labels, position_ids=position_ids)

    assert trainer(Own()).data_collator is collate_packed


@pytest.mark.parametrize("kind", ["lfm2", "mamba2"])
def test_a_model_without_its_kernels_refuses_packs(trainer, kind):
    with pytest.raises(ValueError, match="can't keep packed sequences apart"):
        trainer(tiny(kind)).train()


@pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba"])
def test_a_model_that_ignores_the_boundaries_is_refused_packs(trainer, kind):
    made = trainer(tiny(kind))
    with pytest.raises(ValueError, match=r"see each other.*batch_by_length"):
        made.train()
    assert made.state.global_step == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_judged_by_what_it_does(trainer, dtype):
    assert trainer(tiny("mixtral").to(dtype), plan=cr.indices(4).batch(4)).train().global_step == 1
    model = tiny().to(dtype)
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"use_cache": True}), with_kwargs=True
    )
    with pytest.raises(ValueError, match="see each other"):
        trainer(model).train()


def test_draws_are_seeded_from_the_arguments(trainer):
    class Augmented(list):
        def __getitem__(self, index):
            return torch.rand(()).item()

    def draws(**seeds):
        made = trainer(dataset=Augmented(ROWS), collate=list)
        vars(made.args).update(seeds)
        torch.seed()
        return list(made.get_train_dataloader())

    assert draws(seed=1) == draws(data_seed=1) != draws(seed=2)


@pytest.mark.parametrize(
    ("option", "collate"), [("cp_size", collate_packed), ("sp_size", list), ("XLA", list)]
)
def test_what_would_mix_packs_or_wrap_the_loader_is_refused(trainer, option, collate):
    from accelerate import DistributedType, ParallelismConfig
    from transformers import Trainer

    class OnOtherDevices(Trainer):
        def __init__(self, *args):
            super().__init__(*args)
            if option == "XLA":
                self.accelerator.state.distributed_type = DistributedType.XLA
            else:
                self.accelerator.state.parallelism_config = ParallelismConfig(**{option: 2})

    with pytest.raises(ValueError, match=option):
        trainer(collate=collate, base=OnOtherDevices)


def test_the_plans_function_sees_columns_that_the_model_does_not(trainer):
    from datasets import Dataset

    dataset = Dataset.from_dict({"input_ids": ROWS, "length": LENGTHS})
    made = trainer(None, dataset, lambda d: cr.pack(cr.indices(d), d["length"], 10), list)
    expected = [[{"input_ids": ROWS[index]} for index in pack] for pack in PACKS.tolist()]
    assert list(made.get_train_dataloader()) == expected


def test_the_stock_trainer_takes_no_dataset_dict(trainer):
    from datasets import Dataset, DatasetDict

    with pytest.raises(TypeError, match="only sentence-transformers takes"):
        trainer(dataset=DatasetDict(train=Dataset.from_dict({"input_ids": ROWS}))).train()


def test_a_plan_beyond_the_dataset_is_refused(trainer):
    with pytest.raises(ValueError, match=r"index 19, but .* 19 samples"):
        trainer(dataset=ROWS[:19]).train()


def test_a_ready_plan_is_refused_once_trl_has_dropped_a_row(sft):
    one_masked = [[-100, -100], *ROWS[1:]]
    with pytest.raises(ValueError, match=r"dropped.*pass a function"):
        sft(cr.indices(16), one_masked)
    assert len(sft(cr.indices(16)).get_train_dataloader()) == 2
    assert len(sft(cr.indices, one_masked).get_train_dataloader()) == 3


def test_kto_takes_a_plan_only_where_it_pairs_no_rows(tmp_path):
    from datasets import Dataset
    from trl import KTOConfig, KTOTrainer

    def make(plan, **options):
        rows = {"prompt": ["a"] * 4, "completion": ["b"] * 4, "label": [True, False] * 2}
        return with_plans(KTOTrainer)(
            tiny(),
            tiny(),
            KTOConfig(str(tmp_path), bf16=False, **QUIET, **options),
            train_dataset=Dataset.from_dict(rows),
            processing_class=tokenizer(),
            plan=plan,
        )

    with pytest.raises(ValueError, match="KTO pairs each row"):
        make(cr.indices)
    with pytest.raises(ValueError, match="pass a function"):
        make(cr.indices(4), loss_type="apo_zero_unpaired")
    assert make(cr.indices, loss_type="apo_zero_unpaired").train().global_step == 3


def test_rows_that_trl_packs_or_shuffles_need_a_function(sft):
    for options in ({"shuffle_dataset": True}, {"packing": True, "packing_strategy": "wrapped"}):
        with pytest.raises(ValueError, match="pass a function"):
            sft(PACKS, **options)
    sft(PACKS, shuffle_dataset=True, dataset_kwargs={"skip_prepare_dataset": True})
    loader = sft(packs_of, shuffle_dataset=True).get_train_dataloader()
    sizes = [batch["attention_mask"].sum() for batch in loader]
    assert (max(sizes), sum(sizes)) == (10, sum(LENGTHS))


def test_sentence_transformers_takes_one_dataset_without_a_split(tmp_path):
    import sentence_transformers as st
    from datasets import Dataset, DatasetDict
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    def make(dataset):
        model = st.SentenceTransformer(modules=[StaticEmbedding(tokenizer(), embedding_dim=4)])
        args = st.SentenceTransformerTrainingArguments(str(tmp_path), **QUIET)
        return with_plans(st.SentenceTransformerTrainer)(model, args, dataset, plan=cr.indices)

    pairs = Dataset.from_dict({"a": ["x"] * 9, "b": ["y"] * 9, "label": [0.5] * 9})
    assert make(pairs).train().global_step == 3 * 2
    with pytest.raises(TypeError, match=r"is a DatasetDict.*concatenate_datasets"):
        make(DatasetDict(first=pairs, second=pairs)).train()
