"""What a team or a department uses, kept by group so that it can say which workers are borrowed.

A group is the workers that request the same ones of the reserved resources. Workers with a GPU and cores are
one group, and workers with only cores another. A group comes before those that request only some of its
resources, so borrowing cores for plain workers never costs a tenant the GPUs that it has reserved.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from sublet.controllers.scaler.sizes import Size, minus, plus, times

Reserved = tuple[int | None, ...]
"""A reservation, with `None` for each resource that it does not name."""
Groups = Mapping[int, Size]


@lru_cache(maxsize=16384)
def group_of(size: Size, reserved: Reserved) -> int:
    """A bit for each reserved resource that the worker requests. With none, the worker can only borrow."""
    return sum(1 << axis for axis, need in enumerate(size) if need and reserved[axis] is not None)


def inside(size: Size, reserved: Sequence[int | None]) -> Size:
    """As much of `size` as a reservation covers. An unnamed resource is covered in the same proportion."""
    axes = zip(size, reserved, _as_far_as_it_fits(size, tuple(reserved)), strict=True)
    return tuple([scaled if most is None else min(n, most) for n, most, scaled in axes])


def dominant_share(size: Size, capacity: Size) -> float:
    return max([amount / whole for amount, whole in zip(size, capacity, strict=False) if whole], default=0.0)


@lru_cache(maxsize=16384)
def _as_far_as_it_fits(size: Size, reserved: Reserved) -> Size:
    """`size`, scaled down until it fits in each resource that the reservation names."""
    fitting, whole = 1, 1
    named = [(n, most) for n, most in zip(size, reserved, strict=True) if n and most is not None]
    for n, most in named:
        if most * whole < fitting * n:
            fitting, whole = most, n
    return tuple([n * fitting // whole if named else 0 for n in size])


@dataclass(slots=True)
class Answers:
    """What an account has worked out about one usage. It holds until the reservation changes."""

    room: dict[Size, int] = field(default_factory=dict)
    borrowed: dict[Size, bool] = field(default_factory=dict)
    fits_by_name: dict[tuple[Size, int], bool] = field(default_factory=dict)
    borrowed_share: tuple[Size, float] | None = None
    """A capacity, and the dominant share of it that is borrowed."""
    after: dict[tuple[Size, int, int], tuple[Size, Groups, "Answers"]] = field(default_factory=dict)
    """Where each change that was tried has led."""


@dataclass(slots=True)
class GroupedUsage:
    """A copy shares the answers, so a trial of an account that has not changed only retraces the last one."""

    total: Size
    groups: Groups = field(default_factory=dict)
    answers: Answers = field(default_factory=Answers)

    def copy(self) -> "GroupedUsage":
        return GroupedUsage(self.total, self.groups, self.answers)

    def forget_answers(self) -> None:
        self.answers = Answers()

    def add(self, group: int, size: Size, count: int) -> None:
        if (after := self.answers.after.get(change := (size, group, count))) is None:
            after = self.answers.after[change] = self._after(group, size, count)
        self.total, self.groups, self.answers = after

    def _after(self, group: int, size: Size, count: int) -> tuple[Size, Groups, Answers]:
        change, groups = minus if count < 0 else plus, {**self.groups}
        size = size if abs(count) == 1 else times(size, abs(count))
        total, own = change(self.total, size), groups.get(group) or times(size, 0)
        own = groups[group] = total if own is self.total else change(own, size)
        if not any(own):
            del groups[group]
        return total, groups, Answers()

    def counted_against(self, group: int, reserved: Reserved) -> Size:
        """The usage that must fit in the reservation for a worker of this group not to be borrowed."""
        if len(self.groups) == (group in self.groups):
            return self.total
        counted = self.groups.get(group) or times(self.total, 0)
        for other, used in self.groups.items():
            if other & ~group:
                counted = plus(counted, _as_far_as_it_fits(used, reserved))
        return counted
