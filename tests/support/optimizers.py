"""Optimizers with unusual state, in the style of those that people use."""

import torch
from torch.distributed.tensor import DTensor


class Wrapper(torch.optim.Optimizer):
    """It only hands its calls on."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    state = property(lambda self: self.optimizer.state)
    param_groups = property(lambda self: self.optimizer.param_groups)

    def state_dict(self):
        return self.optimizer.state_dict()

    def load_state_dict(self, contents):
        self.optimizer.load_state_dict(contents)

    def step(self):
        self.optimizer.step()


class Codes(torch.Tensor):
    """Floats that are kept as bytes and a scale."""

    @staticmethod
    def __new__(cls, codes, scale, dtype):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=dtype)

    def __init__(self, codes, scale, dtype):
        self.codes, self.scale = codes, scale

    def __tensor_flatten__(self):
        return ["codes", "scale"], [self.dtype]

    @classmethod
    def __tensor_unflatten__(cls, inner, context, *_):
        return cls(inner["codes"], inner["scale"], *context)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        assert function in (torch.ops.aten.detach.default, torch.ops.aten._to_copy.default)
        return cls(arguments[0].codes, arguments[0].scale, arguments[0].dtype)


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def add(state, name, value):
    state[name] = state[name] + value if name in state else value
    return state[name]


def low_bit(state, gradient):
    old = state["sum"].codes * state["sum"].scale if state else 0
    new = old + local(gradient)
    scale = new.abs().max() / 127
    state["sum"] = Codes((new / scale).to(torch.int8), scale, new.dtype)
    return state["sum"].codes * scale


def nested(state, gradient):
    past = state.setdefault("past", {"name": "last two", "items": []})
    past["items"] = [*past["items"][-1:], (local(gradient).clone(), len(past["items"]))]
    return sum(item for item, _ in past["items"])


def by_columns(state, gradient):
    total = add(state, "columns", gradient.square().sum(0))
    return local(gradient) / (total.full_tensor() if isinstance(total, DTensor) else total).sqrt()


def last_norm(state, gradient):
    last, state["norm"] = local(state.get("norm", 1)), gradient.norm()
    return local(gradient) / last


# Each makes this rank's update from the state and the gradient.
RULES = {
    "rows": lambda state, g: (
        local(g) / local(add(state, "rows", g.square().sum(1))).sqrt()[:, None]
    ),
    "columns": by_columns,
    "local rows": lambda state, g: local(g) / add(state, "own", local(g).norm(dim=1))[:, None],
    "local norm": lambda state, g: local(g) / add(state, "own", local(g).norm()),
    "last norm": last_norm,
    "counter": lambda state, g: local(g) / add(state, "count", torch.tensor(1)),
    "low bit": low_bit,
    "nested": nested,
}


class Unusual(torch.optim.Optimizer):
    def __init__(self, parameters, rule):
        super().__init__(parameters, {"lr": 0.05})
        self.rule = RULES[rule]

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                local(weight).sub_(group["lr"] * self.rule(self.state[weight], weight.grad))
