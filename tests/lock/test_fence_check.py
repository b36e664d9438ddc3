"""The manual's SQL, against a holder that has stalled past its deadline."""

import re
import sqlite3
from contextlib import closing

from tests.lock.helpers import acquire
from tests.support import ROOT


def test_a_stalled_holder_can_no_longer_write(server):
    sql = re.search(r"```sql\n(.*?);\n```", (ROOT / "docs/locks.md").read_text(), re.S)[1]
    add_column, claim, read, write = sql.split(";")
    with closing(sqlite3.connect(":memory:")) as database:

        def run(statement, fence=None, quantity=None):
            return database.execute(statement, {"id": 1, "fence": fence, "quantity": quantity})

        run("CREATE TABLE stock AS SELECT 1 AS id, 10 AS quantity")
        run(add_column)
        stalled = acquire(server, "ann", ttl=20)
        assert run(claim, stalled).rowcount == 1
        current = acquire(server, "bob", "WAIT", 5000)
        assert run(claim, current).rowcount == 1
        assert [run(step, stalled, 5).rowcount for step in (write, claim)] == [0, 0]
        assert run(write, current, 9).rowcount == 1
        assert run(read).fetchall() == [(9,)]
