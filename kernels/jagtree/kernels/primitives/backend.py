"""All that exists once for each device. `cpu.backend` and `gpu.backend` implement it."""

from typing import Protocol

from jagtree.core.arrays import Array, Chunks, Device, Indices, NDArray
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.primitives.cross import Distinct, Side
from jagtree.kernels.primitives.products import Products
from jagtree.kernels.primitives.segments import Segments


class Backend(Protocol):
    """Arrays are contiguous and on the back end's device; `Indices` and plans are on the host.

    A primitive fills its first argument, which is never empty, and checks nothing. On a GPU it is
    queued on the current stream before it returns, so torch code may read its output at once.
    """

    MULTIPLIES_HALVES: bool
    """Whether `multiply` takes float16 and bfloat16."""

    def upload(self, array: Array, device: Device) -> Array:
        """Any array, tensor or Chunks, as the primitives read it."""

    def upload_chunks(self, source: Chunks, device: Device) -> Chunks:
        """The parts as `copy_segments` reads them."""

    def download(self, array: Array) -> NDArray:
        """The array on the host."""

    def copy_segments(self, out: Array, source: Chunks, segments: Segments, pattern: int) -> None:
        """Copies the segments, and fills the gaps with `pattern`: the fill, repeated to 8 bytes."""

    def gather_rows(self, out: Array, table: Array, indices: Array) -> None:
        """`out[i] = table[indices[i]]`, or zeros where the index is -1."""

    def scatter_add_rows(self, out: Array, rows: Array, indices: Array) -> None:
        """`out[j]` is the sum of the `rows[i]` whose index is `j`. Both are [n, width]."""

    def trimmed_lengths(self, bits: Array, mask: int, low: int, high: int) -> Indices:
        """Per row of signed bits: its length without the last run of `low <= b & mask <= high`."""

    def distinct(self, x: Side, y: Side, dtype: str, add: bool, with_slots: bool) -> Distinct:
        """Drops each row's repeated ids. Their weights, of `dtype`, are summed if `add`."""

    def cross(
        self,
        ids: Array,
        weights: Array | None,
        found: Distinct,
        x: Indices,
        y: Indices,
        offsets: Indices,
    ) -> None:
        """Output row `r`, at `offsets[r]`, pairs the spans `x[r]` and `y[r]` of `found`."""

    def modulo(self, out: Array, ids: Array, n: int) -> None:
        """Of the ids as uint64. `out` may be `ids`."""

    def bucketize(self, out: Array, values: Array, bounds: Array) -> None:
        """How many of `bounds`, which have the values' dtype, are not above each value."""

    def multiply(
        self, out: Array, a: Array, b: Array, bias: Array | None, products: Products
    ) -> None:
        """A grouped GEMM. All four arrays are flat, and of one type."""

    def sample(self, out: Array, tree: Tree, leaves: NDArray, call: Sample) -> None:
        """Fills [rows, width] from the rows' leaves, as `permutation` describes."""


class DeviceBackend(Backend, Protocol):
    """What a GPU adds, for ids that are already there. `tdm` looks up those on the host itself.

    Ids are flat, of any integer type, and may have any value.
    """

    def paths(self, out: Array, tree: Tree, ids: Array, are_items: bool) -> None:
        """[layers, rows] The positions above each item, or else leaf. -1 where there is none."""

    def sample_paths(
        self, out: Array, labels: Array, mask: Array, tree: Tree, paths: Array, call: Sample
    ) -> None:
        """As `sample`, from `paths`. It also fills `labels` and `mask`, unless they are None."""

    def child_ranges(self, out: Array, tree: Tree, ids: Array) -> tuple[int, int]:
        """[2, rows] Each node's first child, and how many it has: -1 if the id is no node.

        It waits, and gives the lowest count and the highest.
        """

    def children(
        self, out: Array, mask: Array, is_leaf: Array, items: Array, tree: Tree, ranges: Array
    ) -> None:
        """Fills the arrays of `Children` from `child_ranges`. `out` is [rows, width]."""
