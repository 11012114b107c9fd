"""Makes the optimizers in a state fence an overlapped capture before they step."""

import weakref
from collections.abc import Callable
from typing import Any

from .._torch.private import count_of_step_hooks, has_step_hooks, put_first
from .._torch.types import Optimizer
from .inherited import is_builtin
from .reachable import optimizers_in


class StepFences:
    def __init__(self, fence: Callable[[], None]) -> None:
        """`fence` is a method. The optimizers do not keep its object alive."""
        self.fence = weakref.WeakMethod(fence)
        self.hooks: weakref.WeakKeyDictionary[Optimizer, Any] = weakref.WeakKeyDictionary()

    def add(self, state: object) -> None:
        for optimizer in optimizers_in(state):
            if has_step_hooks(optimizer) and optimizer not in self.hooks:
                self.hooks[optimizer] = optimizer.register_step_pre_hook(self.before_step)
                put_first(optimizer, self.hooks[optimizer])

    def remove(self) -> None:
        while self.hooks:
            self.hooks.popitem()[1].remove()

    def before_step(
        self, optimizer: Optimizer, given: tuple[Any, ...], words: dict[str, Any]
    ) -> object:
        fence, closure = self.fence() or (lambda: None), words.get("closure")
        if closure is None or not is_builtin(optimizer) or count_of_step_hooks(optimizer) > 1:
            fence()
            return None

        # PyTorch's own change nothing before the closure, whose passes the copy can so overlap.
        def then_fence() -> object:
            loss = closure()
            fence()
            return loss

        return given, words | {"closure": then_fence}
