"""Running the rule on the host, for tensors on any device."""

from functools import partial

from torch import Tensor

from ..pick.host import Host, ints, reals
from ..pick.state import History, Picks
from . import cpu
from .branches import HostTree
from .table import HostTable
from .tree import Tree


def on_host(tree: Tree) -> HostTree:
    return HostTree(ints(tree[0]), reals(tree[1]), ints(tree[2]), reals(tree[3]))


class HostRule:
    def __init__(self, backend: Host, arrays: HostTable) -> None:
        self._backend, self._arrays = backend, (backend.arrays, arrays)
        self.pick_along_drafts = partial(backend.run, partial(cpu.pick_along_drafts, *self._arrays))

    def pick_in_tree(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        tree: Tree,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        step = partial(cpu.pick_in_tree, *self._arrays, on_host(tree))
        return self._backend.run(step, logits, slots, history, None, out)
