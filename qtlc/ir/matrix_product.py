"""The layout of a sample that is a matrix-product state, which data sets and the engine share."""

from math import prod

from qtlc.ir.base.component import Shape
from qtlc.ir.records import record

_SAMPLE_RANK = 5


@record("MatrixProductLayout")
class MatrixProductLayout:
    """The dimensions of a sample that holds a normalized, right-canonical matrix-product state with open ends.

    The sample is a real array with the axes (site, left bond, bit, right bond, component). The components are the real
    part and, in a complex state, the imaginary part. Entries beyond `get_bond_size` are zero.

    Attributes:
        site_count: The number of qubits.
        bond_dimension: The length of both bond axes.
        is_complex: Whether the sample holds imaginary parts.
    """

    site_count: int
    bond_dimension: int = 1
    is_complex: bool = False

    @property
    def sample_shape(self) -> tuple[int, int, int, int, int]:
        """The shape of one sample."""
        return self.site_count, self.bond_dimension, 2, self.bond_dimension, 2 if self.is_complex else 1

    @property
    def value_count(self) -> int:
        """The number of real values in one sample."""
        return prod(self.sample_shape)

    def get_bond_size(self, bond: int) -> int:
        """Return the largest Schmidt rank at the bond that has `bond` sites to its left."""
        return min(self.bond_dimension, 1 << min(bond, self.site_count - bond, self.bond_dimension))


def infer_matrix_product_layout(shape: Shape) -> MatrixProductLayout | None:
    """Return the layout of samples of `shape`, or None if they are not matrix-product states.

    A bond dimension that is not known yet counts as 1.
    """
    if shape is None or len(shape) != _SAMPLE_RANK:
        return None
    site_count, bond_dimension, _, _, component_count = shape
    assert site_count is not None
    return MatrixProductLayout(site_count, bond_dimension or 1, component_count == 2)
