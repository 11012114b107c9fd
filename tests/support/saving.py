"""One save or one restore with the Python package."""

import pytest
import torch

import shardkeep as sk

watches_host_tensors = pytest.mark.skipif(
    torch.__version__ < "2.12",
    reason="this PyTorch cannot lock a storage, so overlap copies at the call",
)


def save(run, state, **options):
    with sk.Checkpointer(run, save_without_restore=True, **options) as ckpt:
        return ckpt.save(state, step=1)


def restore(run, state, **load):
    return sk.Reader(run, log_level="warning").restore(state, **load)


def warm_start(source, state, **words):
    with sk.Checkpointer(source.with_name("warm")) as ckpt:
        return ckpt.restore(state, init_from=sk.WarmStart(source, **words))


class Holder:
    """An object that keeps whatever it is given."""

    def __init__(self, contents):
        self.contents = contents

    def state_dict(self):
        return self.contents

    def load_state_dict(self, contents):
        self.contents = contents


class Around(Holder):
    """A wrapper that passes its state on."""

    def state_dict(self):
        return self.contents.state_dict()

    def load_state_dict(self, contents):
        self.contents.load_state_dict(contents)
