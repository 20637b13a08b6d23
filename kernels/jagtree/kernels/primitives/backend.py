"""All that exists once for each device. `cpu.backend` and `gpu.backend` implement it."""

from typing import Protocol

from jagtree.core.arrays import Array, Chunks, Device, Indices, NDArray
from jagtree.core.ops.window import PerRow
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.primitives.cross import Distinct, Side
from jagtree.kernels.primitives.rows import Rows


class Backend(Protocol):
    """Arrays are contiguous and on the back end's device, offsets too.

    A primitive fills its first argument, which is never empty. Bad offsets or indices may give any
    result, but reach no other memory. On a GPU it is queued on the current stream before it
    returns, so torch code may read its output at once. On the CPU, one that may run for long is
    ended by its `budget`, with which it also reserves its own temporaries.
    """

    MULTIPLIES_HALVES: bool
    """Whether the products take float16 and bfloat16."""

    def upload(self, array: Array, device: Device) -> Array:
        """Any array, tensor or Chunks, as the primitives read it."""

    def download(self, array: Array) -> NDArray:
        """The array on the host."""

    def check_offsets(
        self, out: Array, given: Array, size: int, min_len: int, max_len: int, rule: str
    ) -> None:
        """Copies them, and fails with `rule` unless they are as `checked_offsets` says."""

    def check_indices(self, out: Array, given: Array, entries: int, rule: str) -> None:
        """Copies them, and fails with `rule` unless each is from 0 up to `entries`."""

    def copy_rows(
        self,
        out: Array,
        source: Array,
        rows: Rows,
        new_rows: Rows,
        drop_left: PerRow,
        pad_left: PerRow,
        fill: int,
        budget: Budget,
    ) -> None:
        """Cuts or pads each of the source's rows to the length of its new one."""

    def cut_offsets(self, out: Array, offsets: Array, keep: PerRow) -> None:
        """The offsets of the same rows, with at most `keep` items each."""

    def move_halves(
        self,
        joined: Array,
        left: Array,
        right: Array,
        offsets: Array,
        left_offsets: Array,
        prefix: int,
        budget: Budget,
        *,
        joins: bool,
    ) -> None:
        """Fills `joined` from its halves if `joins`, and else the halves from it."""

    def gather_rows(self, out: Array, table: Array, indices: Array, budget: Budget) -> None:
        """`out[i] = table[indices[i]]`, or zeros where the index is outside the table."""

    def scatter_add_rows(self, out: Array, rows: Array, indices: Array) -> None:
        """`out[j]` is the sum of the `rows[i]` whose index is `j`. Both are [n, width]."""

    def trimmed_lengths(
        self, out: Array, bits: Array, mask: int, low: int, high: int, budget: Budget
    ) -> None:
        """Per row of signed bits: its length without the last run of `low <= b & mask <= high`."""

    def number_items(self, out: Array, offsets: Array, budget: Budget) -> None:
        """[2, size] The row of each item, and its place in that row."""

    def kept_positions(
        self,
        bounds: Array,
        found: Array,
        topk: Array,
        rows: Array,
        offsets: Array,
        dropped: Array,
        padded: Array,
        drop_left: bool,
        pad_left: bool,
    ) -> None:
        """The offsets of `topk_index`, and its values followed by zeros."""

    def distinct(
        self, x: Side, y: Side, dtype: str, add: bool, with_slots: bool, budget: Budget
    ) -> Distinct:
        """Drops each row's repeated ids. Their weights, of `dtype`, are summed if `add`."""

    def count_pairs(self, found: Distinct, x: Array, y: Array) -> tuple[Array, int, int]:
        """The offsets of a cross of these spans, its size, and `found.repeats`. A GPU waits."""

    def cross(
        self,
        ids: Array,
        weights: Array | None,
        found: Distinct,
        x: Array,
        y: Array,
        offsets: Array,
        budget: Budget,
    ) -> None:
        """Output row `r`, at `offsets[r]`, pairs the spans `x[r]` and `y[r]` of `found`."""

    def pair_slots(self, out: Array, x: Array, y: Array, offsets: Array) -> None:
        """[2, size] Where in those spans the two ids of each pair are."""

    def modulo(self, out: Array, ids: Array, n: int, budget: Budget) -> None:
        """Of the ids as uint64. `out` may be `ids`."""

    def bucketize(self, out: Array, values: Array, bounds: Array, budget: Budget) -> None:
        """How many of `bounds`, which have the values' dtype, are not above each value."""

    def row_products(
        self,
        out: Array,
        x: Array,
        dense: Array,
        bias: Array,
        offsets: Array,
        transposed: bool,
        budget: Budget,
    ) -> None:
        """`x[row's items] @ dense[row] + bias[row]`, with `dense[row].T` if `transposed`."""

    def outer_sums(self, out: Array, sums: Array, x: Array, y: Array, offsets: Array) -> None:
        """`x[row's items].T @ y[row's items]`, which may be empty, and the sum of those of y."""

    def sample(self, out: Array, tree: Tree, leaves: NDArray, call: Sample, budget: Budget) -> None:
        """Fills [rows, width] from the rows' leaves, as `permutation` describes."""


class DeviceBackend(Backend, Protocol):
    """What a GPU adds, for ids that are already there. `tdm` looks up those on the host itself.

    Ids are flat, of any integer type, and may have any value.
    """

    def check_and_pad(
        self,
        out: Array,
        given: Array,
        offsets: Array,
        width: int,
        pad_left: bool,
        entries: int,
        rule: str,
    ) -> None:
        """`check_indices`, and their rows cut or padded with -1 to `width`, in one launch."""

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
