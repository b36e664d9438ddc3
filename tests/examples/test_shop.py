"""examples/shop, through HTTP, over a real MariaDB."""

import json
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pymysql
import pytest

from examples.shop.launch import mariadb, part
from tests.support import ROOT, Server, wait_until


def request(port, method, path, **query):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, f"{path}?{urlencode(query)}")
        reply = connection.getresponse()
        return reply.status, json.load(reply), reply.headers["Cache-Control"]


def port_of(process):
    for line in process.stdout:
        if found := re.search(rb"http://127.0.0.1:(\d+)", line):
            return int(found[1])
    raise AssertionError("the shop did not open")


class Shop(ExitStack):
    """The database, Redis and the web service. Tests start the workers that they need."""

    def open(self):
        self.socket = self.enter_context(mariadb())
        self.redis = self.enter_context(Server(appendonly="yes"))
        self.port = port_of(self.enter_context(self.part("web", "0", stdout=subprocess.PIPE)))
        self.database = self.enter_context(self.connect(autocommit=True))

    def connect(self, **options):
        address = {"unix_socket": self.socket, "user": "root", "ssl_disabled": True}
        return pymysql.connect(**address, database="shop", **options)

    def part(self, *args, **options):
        return part(*args, socket=self.socket, redis=self.redis, **options)

    def sql(self, statement, *args):
        with self.database.cursor() as cursor:
            cursor.execute(statement, args or None)
            return cursor.fetchall()

    def selects(self):
        return int(self.sql("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1])

    def wait_for_binlog(self):
        file, offset, *_ = self.sql("SHOW MASTER STATUS")[0]
        wait_until(lambda: self.redis.call("GET", "binlog:position") == f"{file} {offset}".encode())

    def __call__(self, method, path, **query):
        return request(self.port, method, path, **query)[:2]

    def product(self, id_):
        status, body = self("GET", f"/products/{id_}")
        return body if status == 200 else {}

    def buy(self, id_, member=1):
        return self("POST", f"/products/{id_}/orders", member=member)[0]


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        shop.open()
        yield shop


def at_once(count, work):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def test_favourites_are_warm_and_expire_at_different_times(shop):
    before = shop.selects()
    assert len(shop("GET", "/products", ids=",".join(map(str, range(101, 201))))[1]) == 100
    assert shop.selects() == before
    ttls = [shop.redis.call("TTL", f"product:{n}") for n in range(101, 201)]
    assert max(ttls) - min(ttls) > 30


def test_a_crowd_makes_one_query_and_then_needs_no_redis(shop):
    before = shop.selects()
    assert {p["name"] for p in at_once(40, lambda _: shop.product(500))} == {"Teapot no. 500"}
    assert shop.selects() == before + 1

    def answered_in_process():
        lookups = shop.redis.info("stats")["keyspace_hits"]
        return shop.product(500) and shop.redis.info("stats")["keyspace_hits"] == lookups

    wait_until(answered_in_process)
    assert request(shop.port, "GET", "/products/500")[2].startswith("public, max-age=")
    assert request(shop.port, "GET", "/products/0")[2] == "no-store"


def test_a_page_is_one_query_and_a_rename_shows_at_once(shop):
    before = shop.selects()
    assert [p["id"] for p in shop("GET", "/products", ids="512,511,510")[1]] == [512, 511, 510]
    assert shop.selects() == before + 1
    name = "Théière '); --"
    assert shop("PUT", "/products/511/name", to=name)[0] == 200
    assert shop.product(511)["name"] == name
    assert not shop.redis.call("CACHE.SET", "product:511", "late", "EX", 60, "VERSION", 1)


def test_a_new_price_is_cached_by_its_writer(shop):
    assert shop("PUT", "/products/520/price", to=77)[0] == 200
    before = shop.selects()
    assert shop.product(520)["price"] == 77
    assert shop.selects() == before


def test_the_guard_follows_inserts_and_deletes(shop):
    before = shop.selects()
    assert {shop("GET", f"/products/{n}")[0] for n in range(5000, 5050)} == {404}
    assert shop.selects() == before
    id_ = shop("POST", "/products", name="Kettle", price=5)[1]["id"]
    assert shop.product(id_)["name"] == "Kettle"
    assert [shop("DELETE", f"/products/{id_}")[0] for _ in range(2)] == [200, 404]
    assert not shop.product(id_)
    assert not shop.redis.call("CACHE.SET", f"product:{id_}", "late", "EX", 60, "VERSION", 1)
    assert shop.redis.call("CBF.EXISTS", "guard:products", id_) == 0


def test_a_row_that_the_guard_never_heard_of_takes_no_other_with_it(shop):
    shop.sql("INSERT INTO products (id, name, price) VALUES (6000, 'By hand', 1)")
    # As it might seem to be there by a false positive, on the counters of other ids.
    shop.redis.call("CBF.ADD", "guard:products", 6000)
    assert shop("DELETE", "/products/6000")[0] == 200
    assert shop.redis.call("CBF.EXISTS", "guard:products", 6000)


def test_bad_input_is_refused(shop):
    assert shop("GET", "/products/abc")[0] == 400
    assert shop("GET", "/products", ids=",".join("1" * 101))[0] == 400
    assert shop("PUT", "/products/1/price", to=10**15)[0] == 400
    assert shop("PUT", "/products/1/name", to="x" * 300)[0] == 400
    assert shop("PUT", "/denied/1", seconds=0)[0] == 400
    assert shop("POST", "/products/99999/likes")[0] == 404


def test_only_members_who_are_not_denied_may_buy(shop):
    assert [shop.buy(2, member) for member in (0, 101, 10**17, 100)] == [403, 403, 403, 201]
    member = shop("POST", "/members")[1]["id"]
    assert shop.buy(2, member) == 201
    shop("PUT", f"/denied/{member}", seconds=60)
    assert shop.buy(2, member) == 403
    shop.redis.call("DEL", "members")
    assert [shop.buy(2, member) for member in (100, 5000)] == [201, 403]


def test_a_flash_sale_sells_exactly_the_stock(shop):
    assert sorted(at_once(50, lambda n: shop.buy(1, n + 1))) == [201] * 20 + [409] * 30
    fences = shop.sql("SELECT fence FROM orders WHERE product_id = 1 ORDER BY id")
    assert list(fences) == sorted(set(fences))
    assert len(fences) == 20


def test_the_fence_stops_a_buyer_whom_a_later_one_has_overtaken(shop):
    shop.sql("UPDATE stock SET fence = %s WHERE product_id = 3", 2**53)
    assert shop.buy(3) == 503
    assert shop.sql("SELECT units FROM stock WHERE product_id = 3") == ((20,),)
    assert not shop.sql("SELECT * FROM orders WHERE product_id = 3")


def test_no_like_is_lost_or_doubled_when_the_worker_is_killed(shop):
    def like(times):
        for n in range(times):
            assert shop("POST", f"/products/{530 + n % 2}/likes")[0] == 202

    def likes():
        return shop.sql("SELECT likes FROM products WHERE id IN (530, 531)")

    like(20)
    # Killed in the middle of a batch: it has updated one row, and waits for the other.
    with shop.connect() as blocker:
        blocker.cursor().execute("SELECT * FROM products WHERE id = 531 FOR UPDATE")
        with shop.part("write_behind"):
            wait_until(lambda: "WHERE id = '531'" in str(shop.sql("SHOW FULL PROCESSLIST")))
    assert likes() == ((0,), (0,))

    # Killed after its commit, before it could trim the stream.
    shop.redis.call("ACL", "SETUSER", "default", "-xtrim")
    with shop.part("write_behind"):
        wait_until(lambda: likes() == ((10,), (10,)))
    shop.redis.call("ACL", "SETUSER", "default", "+xtrim")
    assert shop.redis.call("XLEN", "likes") == 20

    like(4)
    with shop.part("write_behind"):
        wait_until(lambda: shop.redis.call("XLEN", "likes") <= 1)
    assert likes() == ((12,), (12,))
    assert shop.sql("SELECT version FROM products WHERE id = 530") == ((3,),), "two batches"


def test_the_binlog_covers_sql_typed_by_hand_and_resumes_where_it_stopped(shop):
    assert all(shop.product(id_) for id_ in (540, 541, 542))
    with shop.part("binlog"):
        shop.sql("INSERT INTO products (id, name, price) VALUES (7000, 'By hand', 1)")
        shop.sql("DELETE FROM products WHERE id = 541")
        shop.sql("UPDATE products SET price = 1 WHERE id = 540")
        wait_until(lambda: shop.product(540).get("price") == 1)
        assert shop.product(7000)
        wait_until(lambda: not shop.product(541))
        shop.wait_for_binlog()

    shop.sql("FLUSH BINARY LOGS")
    shop.sql("UPDATE products SET price = 2 WHERE id = 542")
    assert shop.product(542)["price"] != 2
    with shop.part("binlog"):
        wait_until(lambda: shop.product(542).get("price") == 2)
    assert shop.redis.call("CACHE.GET", "product:540"), "an earlier event was sent again"


def test_the_binlog_follows_a_row_to_a_new_id(shop):
    assert shop.product(545)
    with shop.part("binlog"):
        shop.sql("UPDATE products SET id = 8000 WHERE id = 545")
        wait_until(lambda: shop.product(8000) and not shop.product(545))


def test_the_binlog_covers_a_truncated_table():
    with Shop() as shop:
        shop.open()
        assert shop.product(1)
        with shop.part("binlog"):
            shop.sql("truncate table `products`")
            wait_until(lambda: not shop.product(1))


def test_the_binlog_worker_waits_for_redis(shop):
    assert shop.product(550)
    with shop.part("binlog", stderr=subprocess.PIPE) as worker:
        shop.redis.stop()
        try:
            shop.sql("UPDATE products SET price = 3 WHERE id = 550")
            assert any(b"trying again" in line for line in worker.stderr)
            assert shop.product(551), "a direct load"
        finally:
            shop.redis.start()
        wait_until(lambda: shop.redis.call("CACHE.GET", "product:550") is None)
        wait_until(lambda: shop.product(550).get("price") == 3)


def test_the_cache_and_the_database_agree_once_writes_stop(shop):
    ids = range(560, 564)

    def work(n):
        draw = random.Random(n)
        with shop.connect(autocommit=True) as by_hand:
            for _ in range(40):
                id_, price = draw.choice(ids), draw.randrange(10_000)
                if n < 2:
                    assert shop("PUT", f"/products/{id_}/price", to=price)[0] == 200
                elif n < 4:
                    update = "UPDATE products SET price = %s WHERE id = %s"
                    by_hand.cursor().execute(update, [price, id_])
                elif n == 4:
                    assert shop("PUT", f"/products/{id_}/name", to=price)[0] == 200
                shop.product(id_)

    with shop.part("binlog"):
        at_once(8, work)
        shop.wait_for_binlog()
    rows = shop.sql(
        "SELECT id, name, price, likes, version FROM products WHERE id IN %s", list(ids)
    )
    assert len(rows) == 4
    for row in rows:
        id_ = row[0]
        cached = shop.redis.call("CACHE.GET", f"product:{id_}", "STALE")
        assert cached is None or tuple(json.loads(cached).values()) == row
        wait_until(lambda id_=id_, row=row: tuple(shop.product(id_).values()) == row)


def test_one_command_starts_it_all_and_leaves_nothing_behind():
    command = [ROOT / "examples/shop/run", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            port = port_of(run)
            children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
            assert request(port, "POST", "/products/1/likes")[0] == 202
            wait_until(lambda: request(port, "GET", "/products/1")[1].get("likes") == 1)
        finally:
            run.terminate()
    assert run.returncode == 0
    assert len(children) == 5
    assert not any(Path("/proc", pid).exists() for pid in children)
