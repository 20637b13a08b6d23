import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from hypothesis import given, strategies as st

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import MESSAGE_BYTES, PIECE_BYTES
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.wire.incoming import receive, unframe
from jagtree.core.wire.op_calls import read_crossed
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb
from tests.plain import plain
from tests.shared import ROOT


def test_the_committed_stubs_match_the_proto_files():
    buf = Path(sys.executable).with_name("buf")
    command = [buf, "build", "--as-file-descriptor-set", "--exclude-source-info", "-o", "-"]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    files = descriptor_pb2.FileDescriptorSet.FromString(built).file
    assert len(files) == len(list(ROOT.glob("proto/jagtree/v1/*_pb2.py")))
    for file in files:
        for message in file.message_type:
            for field in message.field:
                field.ClearField("json_name")  # which stubs leave out when it is the default
        stub = descriptor_pool.Default().FindFileByName(file.name).serialized_pb
        assert descriptor_pb2.FileDescriptorProto.FromString(stub) == file, "run `make stubs`"


def written(value):
    writer, message = Writer(), pb.RunResponse()
    writer.value(message.result, value)
    return writer.payload, message


def read(frames):
    message, payload = receive(pb.RunResponse, frames[0], frames[1:])
    value = Reader(payload).value(message.result)
    payload.finish()
    return value


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16_384, 2**15, 2**15 + 1, 2**21 + 1])
def test_hand_framing_gives_the_bytes_that_protobuf_gives(size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    payload, message = written(data)
    frame = payload.whole(message)
    message.payload = data.tobytes()
    assert frame == message.SerializeToString()
    assert bytes(unframe(pb.RunResponse, frame)[1]) == data.tobytes()


def test_a_payload_that_is_not_the_first_field_is_found():
    payload, message = written(np.arange(50_000))
    data = pb.RunResponse.FromString(payload.whole(message)).payload
    frame = message.SerializeToString() + pb.RunResponse(payload=data).SerializeToString()
    assert read([frame]).tolist() == list(range(50_000))


@given(
    st.lists(st.tuples(st.sampled_from(["i1", "f2", "i8"]), st.integers(0, 400_000)), max_size=4)
)
def test_pieces_carry_any_arrays_within_the_message_limit(shapes):
    arrays = [(np.arange(size) % 100).astype(dtype) for dtype, size in shapes]
    payload, message = written(arrays)
    frames = list(payload.pieces(message))
    assert max(map(len, frames)) < 1.1 * PIECE_BYTES < MESSAGE_BYTES
    for sent, got in zip(arrays, read(frames), strict=True):
        assert got.dtype == sent.dtype
        assert got.flags.writeable
        np.testing.assert_array_equal(got, sent)


def test_elements_may_straddle_pieces():
    ids = np.arange(10_000)
    payload, message = written(ids)
    data = pb.RunResponse.FromString(payload.whole(message)).payload
    message.payload_size = len(data)
    rest = [pb.RunResponse(payload=data[at : at + 4099]) for at in range(0, len(data), 4099)]
    np.testing.assert_array_equal(read([m.SerializeToString() for m in (message, *rest)]), ids)


@pytest.mark.parametrize(
    ("last", "bytes_each"), [(2**31 - 1, 4), (-(2**31), 4), (2**31, 8), (-(2**31) - 1, 8)]
)
def test_ids_travel_in_32_bits_when_they_fit(last, bytes_each):
    ids = np.append(np.arange(9_999), last)
    payload, message = written(ids)
    assert payload.size == bytes_each * len(ids)
    got = read([payload.whole(message)])
    assert got.dtype == np.int64
    np.testing.assert_array_equal(got, ids)


def test_many_features_travel_as_one_buffer_and_shared_offsets_once():
    first = Ragged(np.zeros(500, np.int8), np.arange(501))
    features = {f"f{n}": first.with_values(np.full(500, n, np.int8)) for n in range(100)}
    features["floats"] = first.with_values(np.ones(500, np.float32))
    payload, message = written(features)
    assert len(message.result.bundle.ragged) == 2
    assert payload.size == 501 * 8 + 100 * 500 + 500 * 4
    got = read([payload.whole(message)]).to_mapping()
    assert plain(got) == plain(features)
    assert got["f0"].layout is got["f99"].layout is got["floats"].layout


def test_a_retry_sends_the_same_bytes():
    payload, message = written({name: Ragged(np.ones(3), [0, 3]) for name in "ab"})
    assert payload.whole(message) == payload.whole(message)


def test_a_crossed_reply_with_too_few_ids_is_refused():
    writer, message = Writer(), pb.CrossResponse()
    writer.ragged(message.crossed, Ragged(np.arange(4), [0, 4]))
    message.crossed.values.shape[0] = 3
    message, payload = receive(pb.CrossResponse, writer.payload.whole(message))
    with pytest.raises(InvalidArgumentError, match="values has 3 items; expected 4"):
        read_crossed(Reader(payload), message)


def test_offsets_are_shared_only_if_every_level_is():
    deep = Ragged(np.arange(4), [[0, 1, 3], [0, 1, 1, 4]])
    payload, message = written((deep, deep))
    del message.result.list.values[1].ragged.offsets[0]
    both, inner = read([payload.whole(message)])
    assert (both.to_lists(), inner.to_lists()) == (deep.to_lists(), [[0], [], [1, 2, 3]])


def feature_pipeline():
    p = Pipeline()
    clicks, words = p.input("clicks", dtype="int64", max_len=9), p.input("words")
    cut = p.cutoff(clicks, keep=[2, 1, 2], drop=["left", "right", "left"])
    p.output("history", cut.to_dense(2**63 - 1))
    p.output("dropped", cut.dropped)
    p.output("crossed", p.cross(cut.kept, p.hash_strings(words, "farm"), buckets=2**63))
    p.output("tiled", p.tile(clicks, np.arange(10, dtype=np.float16).reshape(5, 2), 2))
    p.output("bucket", p.bucketize(clicks, [-np.inf, 1.5]))
    p.output("halves", p.split(clicks, left=[0, 1, 2, 2]))
    return p


@pytest.mark.parametrize("name", ["features.pb", "features.JSON"])
def test_a_saved_pipeline_gives_the_same_output_in_process_and_on_a_server(tmp_path, ops, name):
    inputs = {
        "clicks": Ragged.from_lists([[1, 2, 3], [4], []]),
        "words": Ragged.from_lists([["a"], ["b", "é"], []]),
    }
    trained = feature_pipeline()
    trained.save(tmp_path / name)
    loaded = Pipeline.load(tmp_path / name)
    expected = plain(kernels.run(trained, inputs))
    assert expected["history"] == ("int64", (3, 2), [[2, 3], [4, 2**63 - 1], [2**63 - 1] * 2])
    assert loaded.digest == trained.digest
    assert plain(kernels.run(loaded, inputs)) == expected
    assert plain(ops.run(loaded, inputs)) == expected


def test_json_from_an_editor_on_windows_loads(tmp_path):
    text = feature_pipeline().to_json()
    (tmp_path / "p.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Pipeline.load(tmp_path / "p.json").to_json() == text


@pytest.mark.parametrize("name", ["p.pb", "p.json"])
def test_a_pipeline_file_cut_short_is_refused(tmp_path, name):
    feature_pipeline().save(path := tmp_path / name)
    whole = path.read_bytes().rstrip(b"\n") if name == "p.json" else path.read_bytes()
    for size in range(0, len(whole), 1 if name == "p.pb" else 97):
        path.write_bytes(whole[:size])
        with pytest.raises(InvalidArgumentError, match=name):
            Pipeline.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"op": "cutoff"', '"op": "cut"', r"node %2 \(cut\): there is no op 'cut'"),
        ('"name": "keep"', '"name": "kept"', "cutoff has no argument 'kept'"),
        ('"node": 2', '"node": 7', "refers to node %7, which is not before it"),
        ('"part": "kept"', '"part": "__class__"', "has no part '__class__'"),
        ('"text": "farm"', '"text": "city"', "kind is 'city'"),
    ],
)
def test_mistakes_in_a_saved_pipeline_are_named(old, new, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Pipeline.from_json(feature_pipeline().to_json().replace(old, new, 1))
