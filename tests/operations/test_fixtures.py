"""Files written by each released version still load, and those of a later one do not."""

import pytest
from redis import ResponseError

from tests.operations.every_type import FIXTURES, check, store


@pytest.mark.parametrize("form", ["rdb", "appended", "rewritten"])
def test_every_type_loads_from_the_files_of_each_version(start_server, form):
    versions = sorted(FIXTURES.iterdir())
    assert versions
    for version in versions:
        server = start_server(data=version / form, appendonly="no" if form == "rdb" else "yes")
        check(server.connect().call)


@pytest.mark.parametrize("key", ["versioned", "shared", "grown"])
def test_a_later_format_of_each_type_is_refused(server, key):
    call = server.connect().call
    store(call)
    call("DEBUG", "SET-SKIP-CHECKSUM-VALIDATION", 1)
    payload = bytearray(call("DUMP", key))
    assert call("RESTORE", "same", 0, bytes(payload)) == b"OK"
    # The last byte of the module type's id holds the format's version.
    payload[9] += 1
    with pytest.raises(ResponseError, match="Bad data format"):
        call("RESTORE", "later", 0, bytes(payload))
