"""Optimizers, stored by parameter name where they can be, and otherwise as any other object."""

from dataclasses import replace

from .._placement import PerRank
from .._torch.imported import is_dtensor, is_torch
from .._torch.private import is_flattened
from .._torch.tensors import is_tensor
from .._torch.types import Optimizer, Tensor
from .._torch.wrappers import delegate_of, has_usual_methods, unwrap
from .._tree.flatten import flatten
from .._tree.kinds import SavedOptimizer, is_stateful
from .._tree.names import join
from .by_parameter import ByParameter, has_usual_form, held_as, parameters_of
from .contents import save_contents
from .flat_optimizer import is_stored_by_parameter, restore_flat
from .index import Named
from .members import Members
from .objects import restore_contents, restore_object, save_object
from .parameter_state import ParameterState, is_sharded
from .scope import Scope
from .stages import StoredOptimizers, list_of


def is_optimizer(value: object) -> bool:
    """Wrappers count too, which need not derive from PyTorch's class."""
    if isinstance(value, SavedOptimizer) or is_torch(value, "optim", "Optimizer"):
        return True
    groups = getattr(value, "param_groups", None) if is_stateful(value) else None
    return isinstance(groups, list) and all(
        isinstance(one, dict) and "params" in one for one in groups
    )


def names_in_wrappers(scope: Scope, parameters: list[Tensor]) -> dict[int, list[Named]]:
    """By `id`, if that names each of them in its own way."""
    found = {
        id(p): scope.index.in_wrappers.get(id(p), []) for p in parameters if not is_flattened(p)
    }
    return found if len({one.name for some in found.values() for one in some}) == len(found) else {}


class Placing:
    """Where the state has an optimizer's parameters, and so how the optimizer can be stored."""

    def __init__(self, scope: Scope, optimizer: Optimizer) -> None:
        self.inner, parameters = unwrap(optimizer), parameters_of(optimizer)
        self.contents = self.inner.state_dict()
        self.places = {
            id(p): [] if is_flattened(p) else scope.index.places_of(p) for p in parameters
        }
        if not any("param_names" in group for group in optimizer.param_groups):
            self.places |= names_in_wrappers(
                scope, [p for p in parameters if not self.places[id(p)]]
            )
        self.is_flat = any(map(is_flattened, parameters)) and not scope.index.has_unsharded_fsdp
        self.is_sharded = self.is_flat or any(
            is_sharded(p, held_as(self.places[id(p)])) for p in parameters
        )
        usual = has_usual_methods(self.inner) and all(
            is_torch(p, "Tensor") for p in self.inner.state
        )
        self.by_parameter = (
            (usual or self.is_sharded)
            and not self.is_flat
            and has_usual_form(self.contents, self.inner)
        )


def save_optimizer(scope: Scope, path: str, optimizer: Optimizer) -> None:
    if isinstance(optimizer, SavedOptimizer):
        if not optimizer.knows_groups:
            scope.give_hint("regroup", path, True)
        contents = {"state": optimizer.state, "param_groups": optimizer.param_groups}
        return ByParameter(scope, path, optimizer, contents, {}).save()
    if scope.holder:
        return save_object(scope, path, optimizer)
    placing = Placing(scope, optimizer)
    if placing.by_parameter:
        return ByParameter(scope, path, optimizer, placing.contents, placing.places).save()
    is_own = placing.is_flat or (placing.is_sharded and has_unplaced_tensors(placing.contents))
    scope = replace(scope, may_differ=True, members=Members(placing.inner))
    save_contents(scope.held_by(PerRank(None)) if is_own else scope, path, placing.contents)


def restore_optimizer(scope: Scope, path: str, optimizer: Optimizer) -> None:
    if scope.shared.under(list_of(path)) or scope.own.under(path):
        scope.index.loaded_optimizers |= {id(optimizer), id(delegate_of(optimizer))}
    if scope.holder:
        return restore_object(scope, path, optimizer)
    placing = Placing(scope, optimizer)
    if is_stored_by_parameter(scope, path, placing.contents):
        return restore_flat(scope, path, placing.inner, placing.contents)
    is_stored = scope.shared.under(path) or scope.held_names(path)
    was_listed = (
        placing.by_parameter
        and StoredOptimizers(scope, path).paths
        and scope.hint("keys", path) is None
    )
    if was_listed or (
        join(path, "groups/0") in scope.shared if is_stored else placing.by_parameter
    ):
        order = scope.shared.values.get(join(path, "order"), ())
        return ByParameter(
            scope, path, optimizer, placing.contents, placing.places, order
        ).restore()
    if was_saved_per_rank(scope, path, placing.is_sharded):
        scope = scope.held_by(PerRank(None))
    restore_contents(scope, path, placing.inner, placing.contents)


def has_unplaced_tensors(contents: object) -> bool:
    leaves = flatten(contents, "it").leaves.values()
    return any(
        is_tensor(one) and not is_dtensor(one) and getattr(one, "shape", ()) for one in leaves
    )


def was_saved_per_rank(scope: Scope, path: str, sharded: bool) -> bool:
    """Refuses state that is not placed as the parameters are now."""
    own = scope.held_names(path)
    if own and (scope.entries.resized or not sharded):
        raise ParameterState.refusal(max(own))
    if sharded and not own and scope.hint("keys", path) is not None:
        for name in scope.shared.under(path):
            if scope.shared.tensors.get(name, ("", []))[1] and not scope.hint("layout", name):
                raise ParameterState.refusal(name)
    return bool(own)
