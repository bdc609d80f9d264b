"""Choosing a module's sites: its embeddings, its outermost blocks and its recurrent states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import torch
from torch import nn

from probes.core import InputError, OutOfScope
from probes.models import recurrences
from probes.models.site_checks import AreLogits, IsConstant, IsInert, SiteChecks
from probes.models.surveys import Survey
from probes.models.taps import Activation, StateTap, Tap, TensorTap

_INPUT = " input"
_LISTED_NAMES = 30
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


@dataclass(frozen=True)
class FoundSite:
    """A tap that passed the checks, what it gave in them, and later taps that gave the same."""

    tap: Tap
    values: Activation
    copies: tuple[Tap, ...] = ()


def owner_of(root: nn.Module, name: str) -> nn.Module | None:
    """The submodule that a site of this name would belong to, as "lstm cell state" to "lstm"."""
    modules = dict(root.named_modules())
    del modules[""]
    return modules.get(name, modules.get(name.partition(" ")[0]))


def wrong_name(name: str, known: Sequence[str]) -> InputError:
    """The error for a site that the model lacks, with the nearest of the `known` names first."""
    names = list(dict.fromkeys([*get_close_matches(name, known), *known]))
    listed = ", ".join(map(repr, names[:_LISTED_NAMES])) or "none: it has no submodules"
    if len(names) > _LISTED_NAMES:
        listed += f", and {len(names) - _LISTED_NAMES} more"
    return InputError(f"The model has no site called {name!r}. Its names are {listed}.")


def possible_names(root: nn.Module) -> list[str]:
    """The names of the submodules and their recurrent states, the outermost first."""
    names = []
    for name, module in root.named_modules():
        if name and not isinstance(module, nn.ModuleList | nn.ModuleDict):
            names += [name, *(name + state for state in recurrences.states_of(module) if state)]
    return sorted(names, key=lambda name: name.count("."))


class SiteSearch:
    """Finds sites, and keeps in `left_out` why each of those that failed did.

    `inert` has the taps of those whose only fault is that an edit does not move the logits.
    """

    def __init__(self, root: nn.Module, survey: Survey, checks: SiteChecks) -> None:
        self._root = root
        self._survey = survey
        self._checks = checks
        self._names = {module: name for name, module in root.named_modules()}
        self._found: dict[str, FoundSite] = {}
        self._seen: set[nn.Module] = set()
        self.left_out: dict[str, str] = {}
        self.inert: dict[str, Tap] = {}

    def chosen(self, names: Sequence[str]) -> list[FoundSite]:
        """The sites of these names. That of a stacked recurrent layer stands for all of its own."""
        for name in names:
            module = owner_of(self._root, name)
            if module is None:
                raise wrong_name(name, possible_names(self._root))
            offered = self._outputs(module) | self._input(module)
            if name in offered:
                offered = {name: offered[name]}
            elif name == self._names[module]:
                offered = self._outputs(module) or {name: []}
            else:
                raise wrong_name(name, list(offered))
            for each, taps in offered.items():
                if failure := self._try(each, taps, module):
                    self.left_out[each] = str(failure)
        return list(self._found.values())

    def unaided(self) -> list[FoundSite]:
        """The sites in the order in which they run. One that repeats an earlier one is its copy."""
        self._open(self._root)
        distinct: list[FoundSite] = []
        for site in sorted(self._found.values(), key=self._rank):
            for index, earlier in enumerate(distinct):
                if self._checks.are_same(site.values, earlier.values):
                    distinct[index] = replace(earlier, copies=(*earlier.copies, site.tap))
                    break
            else:
                distinct.append(site)
        return distinct

    def _rank(self, site: FoundSite) -> int:
        return self._survey.calls[site.tap.module].rank

    def _open(self, parent: nn.Module) -> None:
        for module in parent.children():
            if module in self._seen:
                continue
            self._seen.add(module)
            if isinstance(module, torch.jit.ScriptModule):
                self.left_out[self._names[module]] = "It is TorchScript, which takes no hooks."
            elif not self._take(module) or self._is_wrapper(module, parent):
                self._open(module)
            elif not self._survey.is_called_by_position(module):
                self._take_recurrences(module)

    def _take(self, module: nn.Module, only_states: bool = False) -> bool:
        """Try a module's sites. False if its submodules must be looked at in its place."""
        calls = self._survey.calls[module]
        if not calls.count:
            return False
        is_leaf = not any(module.children())
        for name, taps in self._outputs(module).items():
            if only_states and not isinstance(taps[0], StateTap):
                continue
            if not taps and not is_leaf and calls.count == 1:
                return False
            failure = self._try(name, taps, module)
            if isinstance(failure, AreLogits):
                # What the read-out is given may be no module's output.
                for input_name, inputs in self._input(module).items():
                    self._try(input_name, inputs, module)
                return False
            if failure and self._is_missed(module, failure):
                self.left_out[name] = str(failure)
        return bool(calls.outputs)

    def _is_missed(self, module: nn.Module, failure: OutOfScope) -> bool:
        """An embedding of the positions, a loss, or a dropout that is used twice is no loss."""
        calls = self._survey.calls[module]
        axes = [self._survey.sequence_axis(module, index) for index in calls.outputs]
        is_by_sequence = any(axis is not None for axis in axes)
        is_shared_function = calls.count > 1 and _is_from_torch(module) and not module.state_dict()
        return is_by_sequence and not is_shared_function and not isinstance(failure, IsConstant)

    def _take_recurrences(self, parent: nn.Module) -> None:
        """The states inside a block, which its output need not show."""
        for module in parent.children():
            may_be_cell = isinstance(module, nn.RNNCellBase) or not _is_from_torch(module)
            if recurrences.states_of(module):
                self._take(module, only_states=True)
            elif may_be_cell and self._survey.is_called_by_position(module):
                self._take(module)
            else:
                self._take_recurrences(module)

    def _is_wrapper(self, module: nn.Module, parent: nn.Module) -> bool:
        """Whether it holds the embedding or a stack of blocks, and is not such a block itself."""
        if self._is_stack(parent) and self._survey.keeps_shape(module):
            return False
        inner = list(module.modules())
        return any(isinstance(each, nn.Embedding) or self._is_stack(each) for each in inner)

    def _is_stack(self, module: nn.Module) -> bool:
        """Whether it holds blocks that follow one another. Heads side by side are narrower."""
        kinds = [type(each) for each in module.children() if self._is_block(each)]
        if isinstance(module, _CONTAINERS):
            return bool(kinds)
        return len(set(kinds)) < len(kinds)

    def _is_block(self, module: nn.Module) -> bool:
        is_layer = any(module.children()) or isinstance(module, nn.Conv1d)
        return is_layer and self._survey.keeps_shape(module)

    def _outputs(self, module: nn.Module) -> dict[str, list[Tap]]:
        """The sites that a module may have, each with the taps to try in turn."""
        name = self._names[module]
        indices = list(self._survey.calls[module].outputs)
        if not indices:
            return {}
        first = self._tensor_taps(name, module, indices[0])
        if states := recurrences.states_of(module):
            sites: dict[str, list[Tap]]
            sites = {name + state: [StateTap(name + state, module, state)] for state in states}
            if isinstance(module, nn.RNNBase):
                # If it cannot be run again, its top layer is still in what it returns.
                top = name + states[-1]
                sites[top] += self._tensor_taps(top, module, indices[0])
            elif first:
                sites[name] = first
            return sites
        sites = {name: first}
        if self._survey.is_called_by_position(module):
            for index in indices[1:]:
                is_lstm = isinstance(module, nn.LSTMCell)
                other = name + (recurrences.CELL_STATE if is_lstm else f" output {index}")
                sites[other] = self._tensor_taps(other, module, index)
        return sites

    def _input(self, module: nn.Module) -> dict[str, list[Tap]]:
        name = self._names[module] + _INPUT
        taps = self._tensor_taps(name, module, 0, is_input=True)
        return {name: taps} if taps else {}

    def _tensor_taps(
        self, name: str, module: nn.Module, index: int, is_input: bool = False
    ) -> list[Tap]:
        layouts = self._survey.layouts(module, index, is_input)
        return [TensorTap(name, module, index, layout, is_input) for layout in layouts]

    def _try(self, name: str, taps: Sequence[Tap], module: nn.Module) -> OutOfScope | None:
        """Keep the first tap that passes. If none does, return why the likeliest failed."""
        failures = []
        for tap in taps:
            try:
                self._found[name] = FoundSite(tap, self._checks.verify(tap))
            except AreLogits as failure:
                return failure
            except OutOfScope as failure:
                failures.append(failure)
            else:
                return None
        if failures and isinstance(failures[0], IsInert):
            self.inert[name] = taps[0]
        return failures[0] if failures else OutOfScope(self._why_no_tap(module))

    def _why_no_tap(self, module: nn.Module) -> str:
        count = self._survey.calls[module].count
        if not count:
            return "The model does not call it."
        if count > 1 and not self._survey.is_called_by_position(module):
            return f"It is called {count} times in a pass: not once, nor once for each token."
        return "Its output has no axes for the sequences and their positions."


def _is_from_torch(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.")
