"""Files written by each released version still load."""

import pytest

from tests.operations.every_type import FIXTURES, check


@pytest.mark.parametrize("form", ["rdb", "appended", "rewritten"])
def test_every_type_loads_from_the_files_of_each_version(start_server, form):
    versions = sorted(FIXTURES.iterdir())
    assert versions
    for version in versions:
        server = start_server(data=version / form, appendonly="no" if form == "rdb" else "yes")
        check(server.connect().call)
