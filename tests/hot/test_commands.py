import pytest
from redis import ResponseError

from tests.hot.helpers import counter, fan_out, promote, sync, throughout, wait_for_copies
from tests.support import wait_until


@pytest.fixture
def server(start_server):
    return start_server("--cacheguard.hot-lease", "300")


def test_bad_arguments_are_named_and_change_nothing(server):
    connection = server.connect()
    for command, named in [
        ("HOT.TOP COUNT", "COUNT"),
        ("HOT.TOP COUNT 0", "COUNT"),
        ("HOT.TOP COUNT 1 COUNT 2", "COUNT is given twice"),
        ("HOT.TOP 5", "'5'"),
        ("HOT.PROMOTE", "wrong number of arguments"),
        ("HOT.PROMOTE k COPIES 0", "COPIES"),
        ("HOT.PROMOTE k COPIES many", "COPIES"),
        ("HOT.PROMOTE k FOR 0", "FOR"),
        ("HOT.PROMOTE k FOR 99999999999999999999", "FOR"),
        ("HOT.PROMOTE k FOR 1 for 2", "FOR is given twice"),
        ("HOT.PROMOTE k EX 5", "'EX'"),
        ("HOT.PROMOTE k{~1}", "is a copy"),
        ("HOT.PROMOTE " + "k" * 1025, "1024 bytes"),
        ("HOT.DEMOTE k now", "'now'"),
        ("HOT.SYNC k WAIT -1", "WAIT"),
        ("HOT.SYNC k WAIT", "WAIT"),
        ("HOT.LIST all", "'all'"),
    ]:
        with pytest.raises(ResponseError, match=named):
            connection.call(*command.split())
    assert connection.call("HOT.LIST") == []


@pytest.mark.parametrize(
    ("key", "before", "after"),
    [
        (b"price:7", b"price:7", b""),
        (b"user:{42}:cart{x}", b"user:", b"{42}:cart{x}"),
        (b"", b"", b""),
        (b"\0}\r\n\xff{", b"\0}\r\n\xff", b"{"),
        (b"k" * 1024, b"k" * 1024, b""),
    ],
    ids=["plain", "tagged", "empty", "binary", "longest"],
)
def test_one_copy_is_named_after_its_source(r, key, before, after):
    (copy,) = fan_out(r, key, b"\0\xff", "for", 5000, "copies", 3)
    tag = copy.removeprefix(before + b"{~").removesuffix(b"}" + after)
    assert b"%x" % int(tag, 16) == tag
    assert promote(r, key) == [copy]
    assert r.execute_command("HOT.LIST") == [[key, [copy]]]


def test_a_copy_is_renewed_until_demoted(r):
    r.config_set("cacheguard.hot-lease", 1000)
    (copy,) = fan_out(r, "k", b"")
    for _ in throughout(1.3):
        assert 0 < r.pttl(copy) <= 1000
    assert r.execute_command("HOT.DEMOTE", "k") == 1
    assert r.execute_command("HOT.DEMOTE", "k") == 0
    assert sync(r, "k") == 1
    assert r.keys() == [b"k"]


def test_a_promotion_lasts_as_long_as_its_latest_renewal_says(server, r):
    copies = fan_out(r, "k", b"v")
    promote(r, "k", "FOR", 100)
    wait_for_copies(r, copies, None)
    wait_until(lambda: r.execute_command("HOT.LIST") == [])
    assert r.execute_command("HOT.DEMOTE", "k") == 0
    assert counter(server, "promoted") == 0


def test_promotions_past_the_limit_are_refused_but_renewals_are_not(server, r):
    for n in range(128):
        promote(r, n)
    with pytest.raises(ResponseError, match=r"too many promoted keys: .*hot-max-keys is 128"):
        promote(r, "more")
    assert promote(r, 0)
    assert counter(server, "promoted") == 128
    r.execute_command("HOT.DEMOTE", 0)
    assert promote(r, "more")


def test_lapsed_promotions_make_room_and_take_no_memory(r):
    # No timer runs during a script, so nothing else clears up.
    script = """
        local function used() return redis.call('INFO', 'memory'):match('used_memory:(%d+)') end
        local before, accepted = used(), 0
        for n = 1, 20000 do
            if not redis.pcall('HOT.PROMOTE', n, 'FOR', 1).err then accepted = accepted + 1 end
        end
        return {accepted, used() - before}
    """
    accepted, grown = r.eval(script, 0)
    assert accepted > 1000
    assert grown < 1_000_000


def test_a_value_past_the_limit_has_no_copies(r):
    largest = b"x" * 2**20
    copies = fan_out(r, "k", largest)
    r.append("k", "x")
    assert sync(r, "k") == 1
    assert r.get(copies[0]) is None
    with pytest.raises(ResponseError, match=r"1048577 bytes .*hot-max-value-size is 1048576"):
        promote(r, "k")
    r.set("k", "small")
    wait_for_copies(r, copies, b"small")


def test_other_types_are_neither_copied_nor_replaced(server, r):
    r.rpush("list", "item")
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        promote(r, "list")
    (copy,) = fan_out(r, "k", b"v")
    r.rename("list", copy)
    r.set("k", "new")
    wait_until(lambda: counter(server, "refused_wrong_type"))
    r.execute_command("HOT.DEMOTE", "k")
    assert sync(r, "k") == 1
    assert (r.lrange(copy, 0, -1), r.ttl(copy)) == ([b"item"], -1)


@pytest.mark.parametrize("damage", [("DEL",), ("SET", "junk")], ids=["deleted", "overwritten"])
def test_a_damaged_copy_is_repaired(r, damage):
    copies = fan_out(r, "k", b"v")
    r.execute_command(damage[0], copies[0], *damage[1:])
    wait_for_copies(r, copies, b"v")


def test_each_database_has_its_own_promotions(server, r):
    other = server.client(db=5)
    copies = fan_out(r, "k", b"zero")
    assert other.execute_command("HOT.LIST") == []
    assert fan_out(other, "k", b"five") == copies
    other.execute_command("HOT.DEMOTE", "k")
    wait_for_copies(other, copies, None)
    assert r.get(copies[0]) == b"zero"

    r.swapdb(0, 5)
    other.set("k", "newer")
    assert sync(other, "k") == 1
    assert other.get(copies[0]) is None
    wait_for_copies(r, copies, b"five")


def test_full_memory_allows_no_new_copy_and_no_new_promotion(server, r):
    copies = fan_out(r, "k", b"v")
    r.config_set("maxmemory", 1)
    r.delete(*copies)
    wait_until(lambda: counter(server, "refused_no_memory"))
    assert r.get(copies[0]) is None
    assert promote(r, "k") == copies
    with pytest.raises(ResponseError, match="maxmemory"):
        promote(r, "other")
    r.config_set("maxmemory", 0)
    wait_for_copies(r, copies, b"v")


def test_the_commands_need_access_to_the_source(server, r):
    r.execute_command("ACL", "SETUSER", "shop", "on", "nopass", "~shop:*", "+@all", "-@dangerous")
    shop = server.client(username="shop", password="any")
    for command in "HOT.PROMOTE", "HOT.DEMOTE", "HOT.SYNC":
        with pytest.raises(ResponseError, match="permissions"):
            shop.execute_command(command, "secret")
    fan_out(shop, "shop:{1}:price", b"v")
    if server.version >= (7, 2):
        for command in "HOT.TOP", "HOT.LIST":
            with pytest.raises(ResponseError, match="permissions"):
                shop.execute_command(command)


def test_renewals_leave_a_watch_on_the_source_alone(r):
    (copy,) = fan_out(r, "k", b"v")
    with r.pipeline() as transaction:
        transaction.watch("k")
        deadline = r.pexpiretime(copy)
        promote(r, "k")
        assert sync(r, "k") == 1
        wait_until(lambda: r.pexpiretime(copy) > deadline + 50)
        transaction.multi()
        assert transaction.get("k").execute() == [b"v"]
