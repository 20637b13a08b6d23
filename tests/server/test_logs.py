"""Logs that a program can read, and that nothing they quote can forge."""

import json
import logging

import numpy as np
import pytest

from jagtree.client import JagtreeError, RaggedClient
from jagtree.server.process.logs import TextFormatter
from tests.server.faulty import BUG, FORGERY
from tests.server.running import Faults, jagtree, on_cpu


def test_every_line_is_json_from_start_to_stop(tmp_path):
    with on_cpu("--log-format", "json", env=Faults(tmp_path).env) as server:
        with pytest.raises(JagtreeError) as raised:
            RaggedClient(server.address).modulo(np.arange(3), BUG)
        server.stop()
        records = [json.loads(line) for line in server.log.splitlines()]
    assert "forged" not in str(raised.value)
    assert all({"time", "level", "pid", "logger", "message"} <= set(each) for each in records)
    by_message = {record["message"]: record for record in records}
    assert by_message["serving"]["listen"] == server.address
    assert by_message["a call failed"]["method"] == "Run"
    assert FORGERY in by_message["a call failed"]["exception"]
    assert records[-1]["message"] == "stopped"


def test_a_failure_to_start_is_json_too():
    finished = jagtree("serve", "--listen", "nowhere", env={"JAGTREE_LOG_FORMAT": "json"})
    assert finished.returncode == 1
    assert "expected HOST:PORT" in json.loads(finished.stderr)["message"]


def test_in_text_only_a_record_starts_a_line():
    error = ValueError(FORGERY)
    fields = {"msg": FORGERY, "tree": FORGERY, "exc_info": (ValueError, error, None)}
    first, *rest = TextFormatter().format(logging.makeLogRecord(fields)).splitlines()
    assert first.count("forged") == 2
    assert len(rest) == 2
    assert all(line.startswith("    ") for line in rest)
    assert all(line.isprintable() for line in (first, *rest))
