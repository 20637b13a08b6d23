"""Valid requests for every RPC, and seeded ways to damage them."""

import math
import random
from collections import defaultdict

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from jagtree.client import Pipeline, Ragged, RaggedBatch, RaggedClient, TDMClient
from jagtree.core.ops import OPS
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.trees import Tree
from jagtree.v1 import pipeline_pb2
from tests.served import TREES

_NODES = np.arange(31)
FUZZED_TREES = TREES | {
    "rich": Tree.from_parents(
        _NODES,
        (_NODES - 1) // 2,
        _NODES[:16],
        _NODES[-16:],
        weights=_NODES % 4 * 1.0,
        attributes={"size": _NODES * 2, "label": [f"n{node}" for node in _NODES]},
    )
}

_INTEGERS = [0, 1, 2, 3, 4, 7, 8, -1, -2, 64, 255, 4096, 10**5, 10**7]
_INTEGERS += [2**31 - 1, 2**31, -(2**31), 2**32, 2**40, 2**61, 2**62, 2**63 - 1, -(2**63)]
_REALS = [0.0, -1.0, 0.5, 1e-300, 1e308, float("inf"), float("-inf"), float("nan")]
_WORDS = [
    "",
    "\0",
    "../..",
    "é\n" * 3000,
    "left",
    "right",
    "first",
    "farm",
    "shortest",
    "broadcast",
]
_WORDS += ["kept", "dropped", "padded", "int8", "bfloat16", "string", "Halves", "Sparse"]
_WORDS += [*OPS, *FUZZED_TREES, *FUZZED_TREES["rich"].sections()]
_WORDS += sorted({name for op in OPS.values() for name in op.__dataclass_fields__})
_DTYPES = ["bool", "int8", "int32", "int64", "int64", "uint8", "uint64", "float16", "float32", "f8"]


def valid_requests(address):
    """By RPC: what the clients send. One that they do not call here starts from no fields."""
    requests = {name: [] for name in RPCS}

    class Recording:
        def _call(self, exchange):
            request = exchange.rpc.request.FromString(exchange.payload.whole(exchange.request))
            requests[exchange.rpc.name].append(request)
            return super()._call(exchange)

    class Trees(Recording, TDMClient):
        pass

    class Ops(Recording, RaggedClient):
        pass

    for name, tree in FUZZED_TREES.items():
        with Trees(address, name, seed=1) as tdm:
            _call_trees(tdm, tree)
    with Ops(address) as ops:
        _call_ops(ops)
    return {name: found or [RPCS[name].request()] for name, found in requests.items()}


def _call_trees(tdm, tree):
    items = tree.item_ids[np.arange(3)]
    nodes = tdm.sample(items, 1, step=(1, 2)).nodes[:1]
    tdm.sample(items, 1, layers=[1], unknown="mask")
    tdm.ancestors(items)
    tdm.children(nodes)
    tdm.latest()
    if tdm.info().weighted:
        tdm.sample(items, 1, distribution="weight", alpha=0.5)
        tdm.attributes(nodes)
        tdm.tree()


def _call_ops(ops):
    ids = Ragged.from_lists([[1, 2, 2], [0], []], weights=[[0.5, 1, 2], [3], []])
    inputs = {
        "ids": ids,
        "more": Ragged.from_lists([[2], [], [1, 0]]),
        "nested": Ragged.from_lists([[[1], [2, 3]], [], [[]]]),
        "words": Ragged.from_lists([["a", "é"], [], ["", "bc"]]),
        "vectors": Ragged(np.ones((4, 2), np.float32), ids.offsets),
        "table": np.ones((3, 2), np.float32),
        "matrices": np.ones((3, 2, 2), np.float32),
        "padded": np.arange(9).reshape(3, 3),
        "counts": np.array([0, 1, 0]),
        "offsets": np.array([0, 1, 3]),
    }
    _use_every_op(ops, **inputs)
    twins = {"a": inputs["more"], "b": inputs["more"], "c": ids, "d": inputs["words"]}
    ops.cutoff(twins, {"a": 1, "b": 2, "c": 0, "d": 1}, "left")
    ops.cutoff(ids, [1, 2, 3], ["left", "right", "left"])
    ops.cross(ids[:1], ids, rows=[0, 0, 0])
    batch = RaggedBatch.from_features({"a": inputs["more"], "b": inputs["more"][:2]})
    ops.to_dense(batch, 2)
    ops.to_dense({"a": ids, "b": ids})
    ops.tile(batch, inputs["table"], 2)

    whole = Pipeline()
    given = {k: whole.input(k, dense=isinstance(v, np.ndarray)) for k, v in inputs.items()}
    outputs = _use_every_op(whole, **given)
    outputs += [
        whole.weights_of(given["ids"]),
        whole.make_ragged(given["counts"], given["offsets"]),
    ]
    for number, value in enumerate(outputs):
        for part in value.spec if isinstance(value.spec, dict) else [None]:
            whole.output(f"{number} {part}", getattr(value, part) if part else value)
    grouped = Pipeline()
    for name in batch:
        cut = grouped.cutoff(grouped.modulo(grouped.input(name, "int64", 1, 0, 5), 3), 2)
        grouped.output(name, cut.to_dense())
        grouped.output(f"{name} crossed", grouped.cross(cut.kept, cut.kept))
    for _ in ("by graph", "by digest"):
        ops.run(whole, inputs)
        ops.run(grouped, batch)


def _use_every_op(on, ids, more, nested, words, vectors, table, matrices, padded, counts, offsets):
    return [
        on.cutoff(ids, 2, "left"),
        on.cutoff(nested, 1),
        on.cutoff(words, 1),
        on.cross(ids, more, buckets=9),
        on.to_dense(nested, [2, 2], -1),
        on.from_dense(padded, 4),
        on.unpad(padded, ids),
        on.to_sparse(ids),
        on.tile(ids, table, 2),
        on.topk_index(ids, counts, counts, padded),
        on.concat(vectors, vectors, 0),
        on.split(ids, left=ids),
        on.bmm_add(vectors, matrices, table),
        on.hash_strings(words, "farm"),
        on.modulo(offsets, 2),
        on.bucketize(ids, [0.5, 2]),
    ]


class Mutator:
    def __init__(self, requests, seed):
        self._requests, self.random = requests, random.Random(seed)
        self._spares = defaultdict(list)
        for request in (each for found in requests.values() for each in found):
            for root in filter(None, (request, _pipeline_of(request))):
                for part in _parts(root):
                    self._spares[part.DESCRIPTOR.name].append(part)

    def request(self, rpc):
        request = rpc.request()
        request.CopyFrom(self.random.choice(self._requests[rpc.name]))
        if (pipeline := _pipeline_of(request)) and self.random.random() < 0.7:
            self._damage(pipeline)
            request.pipeline.Clear()
            data = np.frombuffer(pipeline.SerializeToString(), np.uint8)
            Writer(inline=True).tensor(request.pipeline, data)
        else:
            self._damage(request)
        return request

    def frames(self, request, in_pieces):
        """The request as bytes, which are now and then damaged as well."""
        chance, frames = self.random.random, [request.SerializeToString()]
        if in_pieces and chance() < 0.6:
            payload, cut = request.payload, self.random.randint(0, len(request.payload))
            request.payload, request.payload_size = payload[:cut], len(payload)
            rest = type(request)(payload=payload[cut:])
            frames = [request.SerializeToString(), rest.SerializeToString()]
        if in_pieces and chance() < 0.05:
            frames = self.random.choices(frames, k=self.random.randint(0, 3))
        return [self._bytes(frame) if chance() < 0.1 else frame for frame in frames]

    def _damage(self, root):
        for _ in range(self.random.choice([1, 1, 1, 2, 2, 4])):
            message = self.random.choice(list(_parts(root)))
            kind, chance = message.DESCRIPTOR.name, self.random.random()
            if kind == "Tensor" and chance < 0.4:
                message.Clear()
                Writer(inline=True).tensor(message, self._array())
            elif kind == "Tensor" and chance < 0.5:  # vast, and yet empty
                shape = [0, *(self.random.choice(_INTEGERS) % 2**63 for _ in range(2))]
                message.data, message.shape[:] = b"", self.random.sample(shape, 3)
            elif chance > 0.75:
                message.CopyFrom(self.random.choice(self._spares[kind] or [type(message)()]))
            else:
                self._change(message)

    def _change(self, message):
        present = [field for field, _ in message.ListFields()]
        field = self.random.choice([*present, *present, *message.DESCRIPTOR.fields])
        old, chance = getattr(message, field.name), self.random.random()
        is_list = hasattr(old, "extend")
        if chance < 0.1:
            message.ClearField(field.name)
        elif is_list and old and chance < 0.25:
            del old[self.random.randrange(len(old))]
        elif is_list and old and chance < 0.35:
            old.extend(list(old)[:3] * self.random.choice([1, 2, 30]))
        elif field.message_type:
            target, spares = old.add() if is_list else old, self._spares[field.message_type.name]
            target.CopyFrom(self.random.choice(spares or [type(target)()]))
        elif not is_list:
            setattr(message, field.name, self._scalar(field, old))
        elif old and chance < 0.8:
            at = self.random.randrange(len(old))
            old[at] = self._scalar(field, old[at])
        else:
            old.append(self._scalar(field, 0))

    def _scalar(self, field, old):
        choice, types = self.random.choice, FieldDescriptor
        if field.type == types.TYPE_BYTES:
            return self._bytes(old)
        if field.type == types.TYPE_STRING:
            return choice(_WORDS)
        if field.type == types.TYPE_BOOL:
            return not old
        if field.type in (types.TYPE_DOUBLE, types.TYPE_FLOAT):
            return choice(_REALS)
        if field.type == types.TYPE_ENUM:
            return self.random.randint(-1, len(field.enum_type.values))
        number = choice([choice(_INTEGERS), old + 1, old - 1, self.random.randrange(24)])
        bits = 64 if field.type in (types.TYPE_INT64, types.TYPE_UINT64) else 32
        least = 0 if field.type in (types.TYPE_UINT32, types.TYPE_UINT64) else -(2 ** (bits - 1))
        return (number - least) % 2**bits + least

    def _array(self):
        shape = [
            self.random.choice([0, 1, 2, 3, 3, 3, 4]) for _ in range(self.random.randint(0, 3))
        ]
        pool = self.random.choice([range(4), range(4), _INTEGERS, _REALS])
        numbers = np.array(self.random.choices(pool, k=math.prod(shape)))
        with np.errstate(all="ignore"):
            array = np.sort(numbers) if self.random.random() < 0.5 else numbers
            return array.astype(self.random.choice(_DTYPES)).reshape(shape)

    def _bytes(self, data):
        at, chance = self.random.randint(0, len(data)), self.random.random()
        if chance < 0.5:
            word, at = (self.random.choice(_INTEGERS) % 2**64).to_bytes(8, "little"), at - at % 8
            return data[:at] + word + data[at + 8 :]
        if chance < 0.6:
            return data[:at]
        return data[:at] + self.random.randbytes(1) + data[at + (chance < 0.9) :]


def _parts(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if hasattr(value, "extend") else [value]:
                yield from _parts(child)


def _pipeline_of(request):
    if "pipeline" not in request.DESCRIPTOR.fields_by_name or not request.HasField("pipeline"):
        return None
    start, [size] = request.pipeline.offset, request.pipeline.shape
    return pipeline_pb2.Pipeline.FromString(request.payload[start : start + size])
