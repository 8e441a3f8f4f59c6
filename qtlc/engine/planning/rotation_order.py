"""Drop the rotations that affect no output, and order the others to keep the state small for as long as possible.

A rotation moves amplitude from index k to k ^ x. The state therefore stays within the span of the x masks applied
so far, and only that span is stored.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from qtlc.analysis.bases import SignedFlip
from qtlc.analysis.clifford_frame import FrameRotation

LOOKAHEAD = 1000  # rotations; later ones seldom commute with all that lie before them


class _HasFlip(Protocol):
    @property
    def flip(self) -> SignedFlip: ...


class BinarySpan:
    """A subspace of bit masks under exclusive or, kept in echelon form."""

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._reduced: list[tuple[int, int]] = []  # (echelon vector, its coordinates in `basis`)
        for mask in masks:
            self.add(mask)

    def __contains__(self, mask: int) -> bool:
        return not self._reduce(mask)[0]

    def add(self, mask: int) -> None:
        """Append `mask` to the basis unless it is already in the span."""
        remainder, coordinates = self._reduce(mask)
        if remainder:
            self._reduced.append((remainder, coordinates | 1 << len(self.basis)))
            self.basis.append(mask)

    def get_coordinates(self, mask: int) -> int:
        """Return the coordinates of `mask`, which must be in the span. Bit i selects `basis[i]`."""
        return self._reduce(mask)[1]

    def try_restrict_flip(self, flip: SignedFlip) -> SignedFlip | None:
        """Return `flip` for a state indexed by coordinates in the basis, or None if it leaves the span."""
        remainder, x = self._reduce(flip.x)
        z = sum(((flip.z & mask).bit_count() & 1) << bit for bit, mask in enumerate(self.basis))
        return None if remainder else SignedFlip(x, z, flip.sign)

    def restrict_flip(self, flip: SignedFlip) -> SignedFlip:
        """Return `flip`, which must preserve the span, for a state indexed by coordinates in the basis."""
        restricted = self.try_restrict_flip(flip)
        assert restricted is not None
        return restricted

    def _reduce(self, mask: int) -> tuple[int, int]:
        coordinates = 0
        for reduced, reduced_coordinates in self._reduced:
            if mask ^ reduced < mask:
                mask = mask ^ reduced
                coordinates = coordinates ^ reduced_coordinates
        return mask, coordinates


def commute_to_front[R: _HasFlip](
    rotations: Iterable[R], is_selected: Callable[[R], bool], width: int, barriers: Iterable[SignedFlip] = ()
) -> tuple[list[R], list[R]]:
    """Partition `rotations` into those that can move to the front and the rest, each in their original order.

    Args:
        rotations: The rotations in order.
        is_selected: Whether a rotation should move. It is called only for rotations that can.
        width: The number of bits in a flip's masks.
        barriers: Operators that a moved rotation must commute with, besides all unmoved rotations before it.
    """
    moved = []
    unmoved = []
    obstacles = BinarySpan(flip.x << width | flip.z for flip in barriers)
    for rotation in rotations:
        x, z, _ = rotation.flip
        if not any(((z << width | x) & other).bit_count() & 1 for other in obstacles.basis) and is_selected(rotation):
            moved.append(rotation)
        else:
            unmoved.append(rotation)
            obstacles.add(x << width | z)
    return moved, unmoved


def drop_unobservable_rotations(
    rotations: list[FrameRotation], measured: Iterable[SignedFlip], width: int
) -> list[FrameRotation]:
    """Return `rotations` without those that commute with all later ones and with the `measured` words."""
    return commute_to_front(reversed(rotations), lambda _: True, width, measured)[1][::-1]


def order_by_span(rotations: list[FrameRotation], span: BinarySpan, width: int) -> Iterator[FrameRotation]:
    """Yield `rotations` in an equivalent order, extending `span` only when none inside it can be next."""
    while not all(rotation.flip.x in span for rotation in rotations):
        inside, outside = commute_to_front(rotations[:LOOKAHEAD], lambda rotation: rotation.flip.x in span, width)
        yield from inside
        rotations = outside + rotations[LOOKAHEAD:]
        span.add(rotations[0].flip.x)
    yield from rotations
