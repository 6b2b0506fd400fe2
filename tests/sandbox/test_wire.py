import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from harness.sandbox import wire
from harness.sandbox.limits import Limits

DTYPES = st.one_of(hnp.boolean_dtypes(), hnp.integer_dtypes(), hnp.floating_dtypes())
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(st.text(), st.text() | st.integers()), st.dictionaries(st.text(), ARRAYS, max_size=3))
def test_a_message_survives_the_wire(header, arrays):
    sent = {name: array.T for name, array in arrays.items()}
    message = bytearray(wire.encode(header, sent))
    assert wire.reply_size(message) == len(message)
    got_header, got = wire.decode(message)
    assert got_header == header
    assert list(got) == list(sent)
    for name, array in got.items():
        np.testing.assert_array_equal(array, sent[name], strict=True)
        assert array.flags.writeable
        assert array.flags.aligned


@pytest.mark.parametrize(
    "content",
    [
        [[], []],
        [{}, [["a", "|O", [1], 0]]],
        [{}, [["a", "<f4", [99], 0]]],
        [{}, [["a", "<f4", [-1], 0]]],
        [{}, [["a", "<f4", [1], -16]]],
        [{}, [["a", "<f4", [2], 0], ["b", "<f4", [2], 4]]],
        [{}, [[[], "<f4", [1], 0]]],
        [{}, [["a", "<f4", [1], 10**30]]],
        [{}, 3],
        {},
    ],
)
def test_a_forged_layout_is_refused(content):
    text = json.dumps(content).encode()
    with pytest.raises(wire.MalformedMessage):
        wire.decode(bytearray(wire.PREFIX.pack(wire.MARK, len(text), 16) + text + bytes(16)))


def test_objects_are_not_sent():
    with pytest.raises(TypeError, match="not numeric"):
        wire.encode({}, {"a": np.array([None])})


def test_requests_larger_than_the_socket_can_be_queued(forking_server):
    arrays = [np.full(500_000, n, np.float32) for n in range(3)]
    with forking_server.start("sandbox.entries:echo", Limits()) as worker:
        for array in arrays:
            worker.send({}, {"a": array})
        for array in arrays:
            np.testing.assert_array_equal(worker.receive()[1]["a"], array)
