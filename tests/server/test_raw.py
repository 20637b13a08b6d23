"""Messages built by hand and sent with plain stubs, as a client in another language would."""

import grpc
import numpy as np
import pytest

from jagtree.v1 import pipeline_pb2, service_pb2 as pb, values_pb2

INVALID, TOO_LARGE = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED


def tensor(values, kind="int64", **overrides):
    array = np.array(values, kind)
    fields = {"dtype": f"DATA_TYPE_{kind.upper()}", "shape": array.shape, "data": array.tobytes()}
    if "offset" in overrides:
        del fields["data"]
    return values_pb2.Tensor(**fields | overrides)


def ragged(values=(1, 2, 3), offsets=(0, 2, 3), **fields):
    values, offsets = (
        t if isinstance(t, values_pb2.Tensor) else tensor(t) for t in (values, offsets)
    )
    return values_pb2.Ragged(values=values, offsets=[offsets], **fields)


def cutoff(x=None, keep=1, **fields):
    return pb.CutoffRequest(stacks=[pb.CutoffStack(x=x or ragged(), keep=keep, **fields)])


def cross(x=None, y=None, **fields):
    return pb.CrossRequest(x=x or ragged(), y=y or ragged(), **fields)


def sample(items=(1, 2), **fields):
    items = items if isinstance(items, values_pb2.Tensor) else tensor(items)
    return pb.SampleRequest(**{"tree": pb.TreeId(name="binary"), "items": items} | fields)


def node(op, **arguments):
    entries = [values_pb2.Entry(name=name, value=value) for name, value in arguments.items()]
    return pb.RunRequest(node=pipeline_pb2.Node(op=op, arguments=entries))


@pytest.fixture(scope="module")
def send(server):
    with grpc.insecure_channel(server.address) as channel:

        def call(*requests, in_pieces=False):
            name = requests[0].DESCRIPTOR.name.removesuffix("Request")
            codec = type(requests[0]).SerializeToString, getattr(pb, f"{name}Response").FromString
            path = f"/jagtree.v1.JagtreeService/{name}"
            if in_pieces:
                return list(channel.stream_stream(path + "InPieces", *codec)(iter(requests), 30))
            return [channel.unary_unary(path, *codec)(*requests, 30)]

        yield call


def numbers(replies, found):
    stored = "int32" if found.narrowed else values_pb2.DataType.Name(found.dtype)[10:].lower()
    payload = b"".join(reply.payload for reply in replies)
    flat = np.frombuffer(payload, stored, np.prod(found.shape), found.offset)
    return flat.reshape(found.shape).tolist()


@pytest.mark.parametrize("in_pieces", [False, True])
def test_the_three_calls(send, in_pieces):
    replies = send(cutoff(drop=pb.SIDE_LEFT), in_pieces=in_pieces)
    [kept] = replies[0].kept
    assert (numbers(replies, kept.values), numbers(replies, kept.offsets[0])) == ([2, 3], [0, 1, 2])

    replies = send(
        cross(ragged([1001, 0], [0, 1, 2]), ragged([1, 0], [0, 1, 2])), in_pieces=in_pieces
    )
    assert numbers(replies, replies[0].crossed.values) == [
        -7808879811642834040,
        -225561400196578416,
    ]

    replies = send(sample([0], negatives_per_layer=1, layers=[0]), in_pieces=in_pieces)
    assert numbers(replies, replies[0].nodes) == [[1, 2]]


WIDE = ragged(np.arange(20_000), [0, 20_000])
X = values_pb2.Value(ragged=ragged())
BAD = [
    (cutoff(ragged(offsets=[1, 2, 3])), INVALID, r"offsets\[0\] is 1; expected 0"),
    (cutoff(ragged(offsets=[0, 3, 2, 3])), INVALID, r"offsets\[2\] is 2, after 3"),
    (cutoff(ragged(offsets=[0, -(2**63), 3])), INVALID, "never decrease"),
    (cutoff(ragged(offsets=[0, 2, 2**40])), INVALID, "values has 3 items; expected 1099511627776"),
    (cutoff(ragged(offsets=[])), INVALID, r"offsets has shape \(0,\)"),
    (
        cutoff(ragged(offsets=tensor([0, 3], "float32"))),
        INVALID,
        "float32; expected int32 or int64",
    ),
    (cutoff(values_pb2.Ragged(values=tensor([1]))), INVALID, "has 0 levels"),
    (
        cutoff(values_pb2.Ragged(offsets=[tensor([0])] * 9)),
        TOO_LARGE,
        "has 9 levels; expected 1 to 8",
    ),
    (cutoff(ragged(tensor([1, 2, 3], dtype=99))), INVALID, r"x.values: .* dtype \(99\)"),
    (cutoff(ragged(tensor([1, 2, 3], shape=[4]))), INVALID, r"24 bytes; the shape \[4\] needs 32"),
    (cutoff(ragged(tensor([1, 2, 3], shape=[-3]))), INVALID, "no array has the shape"),
    (cutoff(ragged(tensor([], shape=[2**62, 2**62]))), TOO_LARGE, "the limit is 256.0 MiB"),
    (cutoff(ragged(tensor([], shape=[2**40, 0]), [0, 2**40])), TOO_LARGE, "the limit is"),
    (cutoff(ragged(tensor([1, 2, 3], offset=8))), INVALID, "ends at byte 32 of a payload of 0"),
    (cutoff(ragged(weights=tensor([1], "float32"))), INVALID, r"weights has shape \(1,\)"),
    (cutoff(ragged(max_len=1)), INVALID, "row 0 has 2 items; max_len is 1"),
    (cutoff(keep=-1), INVALID, "keep is -1; expected 0 or more"),
    (cutoff(row_keep=tensor([1, 2, 3])), INVALID, r"keep has shape \(3,\)"),
    (cutoff(row_drop_left=tensor([1, 0])), INVALID, "expected 2 of bool"),
    (cutoff(drop=7), INVALID, "drop is 7"),
    (
        cutoff(values_pb2.Ragged(values=tensor([1]), offsets=[tensor([0, 1])] * 2), keep=2**40),
        TOO_LARGE,
        "the limit is 1.0 GiB",
    ),
    (
        cross(ragged(tensor([1, 2, 3], "float64"))),
        INVALID,
        "x has dtype float64; expected integers",
    ),
    (cross(y=ragged(offsets=[0, 3])), INVALID, "x has 2 rows and y has 1"),
    (cross(x_rows=tensor([0, 2])), INVALID, r"rows\[1\] is 2"),
    (cross(buckets=2**63 + 1), INVALID, "buckets is"),
    (cross(WIDE, WIDE), TOO_LARGE, r"the result needs at least .* GiB; the limit is 1.0 GiB"),
    (sample([1, 99_999]), INVALID, r"items\[1\] is 99999, which is not in the tree"),
    (sample(tensor([1], "float32")), INVALID, "items has dtype float32"),
    (sample([[1, 2]]), INVALID, r"items has shape \(1, 2\)"),
    (sample(negatives=[1, 1]), INVALID, r"2 counts; expected 12.*\[2, 4, 8"),
    (sample(negatives=[2] * 12), INVALID, r"negatives\[0\] is 2; expected 0 to 1"),
    (sample(negatives_per_layer=-1), INVALID, "negatives is -1"),
    (sample(layers=[12]), INVALID, "is 12; expected 0 to 11"),
    (sample(dtype="DATA_TYPE_FLOAT32"), INVALID, "dtype is 'float32'"),
    (sample([0] * 20_000, negatives_per_layer=5000), TOO_LARGE, "the limit is 1.0 GiB"),
    (sample(tree=pb.TreeId(name="../binary")), grpc.StatusCode.NOT_FOUND, "../binary"),
    (pb.RunRequest(), INVALID, "pipeline"),
    (pb.RunRequest(digest=b"unknown"), grpc.StatusCode.FAILED_PRECONDITION, "send it"),
    (pb.RunRequest(pipeline=tensor([255], "uint8")), INVALID, "not a jagtree.v1.Pipeline"),
    (node("eval"), INVALID, "there is no op 'eval'"),
    (node("modulo", x=X), INVALID, "modulo needs the argument 'n'"),
    (node("to_dense", x=X, widths=values_pb2.Value(integer=2**40)), TOO_LARGE, "limit is 1.0 GiB"),
    (node("to_dense", x=values_pb2.Value(reference={"node": 0})), INVALID, "only a pipeline"),
]


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(("request_", "status", "message"), BAD, ids=[bad[2] for bad in BAD])
def test_a_bad_request_is_named_and_the_server_goes_on(send, request_, status, message, in_pieces):
    with pytest.raises(grpc.RpcError, match=message) as raised:
        send(request_, in_pieces=in_pieces)
    assert raised.value.code() == status
    assert len(send(cutoff())[0].kept) == 1


@pytest.mark.parametrize(
    ("size", "pieces", "status", "message"),
    [
        (2**40, [], TOO_LARGE, "the request is 1,024.0 GiB; the limit is 256.0 MiB"),
        (10_000, [8000], INVALID, "ends after 8000 bytes; payload_size is 10000"),
        (10_000, [8000, 8000], INVALID, "longer than payload_size"),
        (10_000, [24, 9976], INVALID, "a piece has 24 bytes"),
    ],
)
def test_a_bad_payload_is_named(send, size, pieces, status, message):
    header = cutoff(ragged(tensor([1, 2, 3], offset=0)))
    header.payload_size = size
    with pytest.raises(grpc.RpcError, match=message) as raised:
        send(header, *[pb.CutoffRequest(payload=bytes(n)) for n in pieces], in_pieces=True)
    assert raised.value.code() == status


def test_one_message_may_not_exceed_4_mib(send):
    with pytest.raises(grpc.RpcError) as raised:
        send(cutoff(ragged(np.zeros(2**19), [0, 2**19])))
    assert raised.value.code() == TOO_LARGE
