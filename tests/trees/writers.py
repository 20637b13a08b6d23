"""Writes other programs' formats byte by byte, around one small tree of our own."""

import struct

import numpy as np

# Heap code: node id. Code 4 is a shallow leaf, and item 0 is a real item.
IDS = {0: 900, 1: 901, 2: 902, 3: 903, 4: 70, 5: 905, 7: 0, 8: 2**40, 11: 300}
LEAVES = (4, 7, 8, 11)
PATHS = {
    70: [900, 901, 70],
    0: [900, 901, 903, 0],
    2**40: [900, 901, 903, 2**40],
    300: [900, 902, 905, 300],
}
EDGES = [(-1, 900)] + [(IDS[(code - 1) // 2], node) for code, node in IDS.items() if code]

LAYER_LIST = "1,2\n3,4,5,\n6,7,18\n"
TRAVEL = [[1, 3, 6], [2, 5, 0], [0, 0, 0], [1, 3, 7], [1, 4, 18]]
TABLE_PATHS = {0: [0, 1, 3, 6], 1: [0, 2, 5], 3: [0, 1, 3, 7], 4: [0, 1, 4, 18]}


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number * 8 + 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number * 8 + 5) + struct.pack("<f", value)
    return varint(number * 8) + varint(value)


def framed(records):
    pairs = [field(1, key) + field(2, value) for key, value in records]
    return b"".join(struct.pack("<i", len(pair)) + pair for pair in pairs)


def paddle_records(ids=IDS, leaves=LEAVES, names=None, branch=2):
    def node(code):
        name = field(4, names[code].encode()) if names and code in leaves else b""
        return field(1, ids[code]) + field(2, code in leaves) + field(3, code / 2) + name

    nodes = [(str(code).encode(), node(code)) for code in ids]
    return [*nodes, (b".tree_meta", field(1, 4) + field(2, branch))]


def xdl_records(ids=IDS, leaves=LEAVES, extra=lambda code: b""):
    def node(code):
        head = field(1, ids[code]) + field(2, code / 2) + field(3, code % 3 - 1)
        return head + field(4, code in leaves) + extra(code)

    part = b"Part_" + struct.pack(">q", 1)
    pairs = b"".join(field(2, field(1, ids[code]) + field(2, code)) for code in leaves)
    nodes = [(struct.pack(">q", code), node(code)) for code in ids]
    return [*nodes, (part, field(1, part) + pairs), (b".tree_meta", field(1, 4) + field(2, part))]


def write_records(folder, records):
    (folder / "tree.pb").write_bytes(framed(records))
    return folder / "tree.pb"


def write_tzrec(folder, edges=EDGES, ids=IDS, kind="int64", delimiter=","):
    rows = [f"id:{kind}\tweight:float\tfeature:string", "-1\t1.0\t-1,dummy"]
    for code, node in ids.items():
        parts = [(code + 1).bit_length() - 1, node, code % 3, f"b{code % 2}", code + 0.25]
        rows.append(f"{node}\t{code / 2}\t{delimiter.join(map(str, parts))}")
    (folder / "node_table.txt").write_text("\n".join(rows) + "\n")
    rows = [f"src_id:{kind}\tdst_id:{kind}\tweight:float", *(f"{a}\t{b}\t1.0" for a, b in edges)]
    (folder / "predict_edge_table.txt").write_text("\n".join(rows) + "\n")
    return folder


def write_tables(folder, layers=LAYER_LIST, travel=TRAVEL, suffix="npy", info=None):
    (folder / "layer_list.txt").write_text(layers)
    if suffix == "npy":
        np.save(folder / "travel_list.npy", np.array(travel, np.int32))
    else:
        lines = (",".join(map(str, row)) + "\n" for row in travel)
        (folder / "travel_list.txt").write_text("".join(lines))
    if info is not None:
        np.save(folder / "tree_info.npy", info)
    return folder


def tree_info(rows=20):
    info = np.zeros((rows, 5), np.int64)
    for item, path in TABLE_PATHS.items():
        info[path[-1], 0] = item
        info[path[1:], 1] = range(1, len(path))
        info[path[1:], 2] = path[:-1]
    return info
