"""The fragments of Python that the manual prints."""

import h5py
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch import LightningModule, Trainer
from support.models import Net, same
from support.programs import BUILD, call
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForSequenceClassification, BertConfig, BertModel

import shardkeep as sk
from shardkeep.dcp import Reader, Writer
from shardkeep.lightning import Checkpoint


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_saving_by_hand():
    model, my_rows, first_row = Net(0), torch.ones(101, 8), 0
    optimizer = torch.optim.Adam(model.parameters())

    table = sk.Shard(my_rows, global_shape=(101, 8), offset=(first_row, 0))
    state = {"model": model, "optimizer": optimizer, "rng": sk.RNG(), "table": table}

    with sk.Checkpointer("runs/lm", keep_last=3) as ckpt:
        ckpt.restore(state)
        version = ckpt.save(state, step=10, metrics={"loss": 0.3})  # Returns when it is durable.
        ckpt.snapshot("warm")
        pending = ckpt.save_async(state, step=20)  # Returns when the state is copied.
        version = pending.wait()

    weight = sk.load("runs/lm@warm")["model"]["embed.weight"]  # Whole, and with no MPI.

    assert same(weight, model.embed.weight)
    assert (version, sk.Reader("runs/lm").info().step) == (2, 20)


def test_a_warm_start():
    base, state = (
        Net(0),
        {"model": torch.nn.ModuleDict({"body": Net(1), "head": torch.nn.Linear(2, 5)})},
    )
    with sk.Checkpointer("runs/base") as ckpt:
        ckpt.save({"model": torch.nn.ModuleDict({"body": base, "head": torch.nn.Linear(2, 2)})}, 7)
        ckpt.snapshot("epoch_3")
    with sk.Checkpointer("runs/tuned") as ckpt:
        start = sk.WarmStart("runs/base@epoch_3", skip=["model/head.*"])
        resumed = ckpt.restore(state, init_from=start)
        first_step = resumed.step + 1 if resumed else 1
    assert first_step == 1
    assert same(state["model"].body.state_dict(), base.state_dict())


def test_per_rank_policies():
    state, cache, rank = {}, torch.ones(2), 0

    def add_up(by_rank):
        return sum(by_rank.values()) if rank == 0 else 0

    state["cache"] = sk.PerRank(cache, on_resize="keep")
    state["tokens"] = sk.PerRank(0, merge=add_up)

    with sk.Checkpointer("run") as ckpt:
        ckpt.save(state | {"tokens": sk.PerRank(5, id="gone")}, 1)
        ckpt.restore(state)
    assert state["tokens"].value == 5


def test_the_sampler():
    dataset, seen = list(range(20)), []

    def train_step(batch):
        seen.extend(batch.tolist())
        return 0.0

    for epochs in (1, 2):
        with sk.Checkpointer("run") as ckpt:
            state = {}
            sampler = state["sampler"] = sk.Sampler(len(dataset), seed=0)
            loader = DataLoader(dataset, 8, sampler=sampler)
            step = resumed.step if (resumed := ckpt.restore(state)) else 0
            while sampler.epoch < epochs:
                for batch in sampler.follow(loader):
                    step += 1
                    ckpt.step(state, step, {"loss": train_step(batch)}, epoch=sampler.epoch)
            ckpt.finish(state)
    assert (step, sorted(seen)) == (6, sorted(dataset * 2))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_the_dcp_adapter():
    for start in (1.0, 2.0):
        state = {"weight": torch.full((3,), start)}

        if sk.Run("runs/lm").list():
            dcp.load(state, storage_reader=Reader("runs/lm"))  # On any number of ranks.

        dcp.save(state, storage_writer=Writer("runs/lm", step=900, keep_last=3))
        dcp.async_save(state, storage_writer=Writer("runs/lm", step=1000, keep_last=3)).result()
    assert state["weight"].tolist() == [1, 1, 1]


def test_lightning():
    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            return (self.weight * batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    for model, loader in [(Model(), DataLoader(torch.ones(2))) for _ in range(2)]:
        checkpoint = Checkpoint("runs/lm", every_minutes=10, keep_last=3, stop_on_signal=True)
        trainer = Trainer(max_epochs=3, callbacks=[checkpoint])
        trainer.fit(model, loader)  # Resumes if the run has a save.
    assert (checkpoint.restored.step, model.weight.item()) == (6, -5)


def test_a_pretrained_model_with_a_new_head():
    small = BertConfig(
        vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    (base := BertModel(small)).save_pretrained("bert")
    with sk.Checkpointer("run") as ckpt:
        config = AutoConfig.from_pretrained("bert/", num_labels=5)
        model = AutoModelForSequenceClassification.from_config(config)
        optimizer = torch.optim.AdamW(model.parameters())
        ckpt.restore({"model": model, "optimizer": optimizer}, init_from="bert/")
    assert same(model.bert.state_dict(), base.state_dict())


def test_reading_a_partition_with_h5py(tmp_path):
    call(
        BUILD / "bin/shardkeep-embed",
        "--dir",
        "runs/graph",
        "--epochs",
        1,
        "--partitions",
        4,
        "--dim",
        8,
    )
    (path,) = tmp_path.glob("runs/graph/versions/*/entities.*.h5")

    with h5py.File(path) as table:
        first, end = table["offsets"][1:3]
        rows = table["embeddings"][first:end]  # Partition 1.

    assert rows.shape == (500, 8)
    assert rows.any()


def test_skipping_the_data_of_a_spike():
    def make():
        sampler = sk.Sampler(1400, seed=0)
        return sampler, DataLoader(range(1400), sampler=sampler), {"sampler": sampler}

    sampler, loader, state = make()
    with sk.Checkpointer("runs/lm", every_steps=600) as ckpt:
        order = []
        for batch in sampler.follow(loader):
            order.append(batch.item())
            ckpt.step(state, len(order))
        ckpt.finish(state)
    call(BUILD / "bin/shardkeep", "switch", "runs/lm@step=1200")

    (sampler, loader, state), learned = make(), []
    train_step = learned.append
    with sk.Checkpointer("runs/lm") as ckpt:
        step = ckpt.restore(state).step
        skipped = range(1201, 1301)
        for batch in sampler.follow(loader):
            step += 1
            metrics = {} if step in skipped else {"loss": train_step(batch)}
            ckpt.step(state, step, metrics)
    assert [batch.item() for batch in learned] == order[1300:]
