"""A prototype that merges waiting Cutoff calls into one launch, to measure what that would gain.

It is the best case: it assumes that the calls are alike and valid, and skips the layers of the
server that deal with others. `install(apart)` skips them too, so it shows what that alone gains.
"""

import sys
from functools import partial

from jagtree.core.limits import Limits
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.op_calls import read_cutoff
from jagtree.kernels.context import Context
from jagtree.kernels.ops.moves import cut
from jagtree.server.handlers.request import RequestContext
from jagtree.server.transport import router
from jagtree.v1 import service_pb2 as pb

INSTALLED = "the prototype answers every call"
LIMITS = Limits()
waiting = []


def merged(features, window):
    batch = RaggedBatch.stack(range(len(features)), features)
    kept = RaggedBatch.unchecked(
        batch.names, cut(Context(), batch.packed, window), batch.row_starts
    )
    return [*map(kept.member, range(len(features)))]


def apart(features, window):
    return [cut(Context(), x, window) for x in features]


def install(launch):
    def received(self, route, permit, frame):
        permit.waiting_since = None
        if not waiting:
            self.threads.soon(partial(_answer_all, launch, self.threads, route))
        waiting.append((permit, frame))

    assert hasattr(router.Router, "_received")
    router.Router._received = received
    print(INSTALLED, file=sys.stderr, flush=True)


def _answer_all(launch, threads, route):
    threads._catch_up()
    calls, features = [], []
    for permit, frame in waiting:
        request, payload = receive(pb.CutoffRequest, frame)
        calls.append(call := RequestContext(permit, LIMITS, payload, len(frame)))
        [(x, window)] = read_cutoff(call.reader, request)
        call.decoded(x.rows)
        features.append(x)
    waiting.clear()
    replies = []
    for call, kept in zip(calls, launch(features, window)):
        response = pb.CutoffResponse()
        call.writer.ragged(response.kept.add(), kept)
        call.expect_result(call.writer.payload.size)
        reply = call.writer.payload.whole(response)
        route.metrics.succeeded(call.figures())
        router._release(route.places, call.permit, len(reply))
        replies.append(reply)
    for call, reply in zip(calls, replies):
        call.permit.caller.finish(reply)
