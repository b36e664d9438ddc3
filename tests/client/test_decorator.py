import asyncio

import cacheguard.asyncio
import pytest
import redis.asyncio
from cacheguard import Cache, Guard


def test_the_key_comes_from_the_arguments_however_they_are_passed(r):
    seen = []

    class Shop:
        @Cache(r).cached("price:{id_}:{currency}", ttl=30)
        def price(self, id_, currency="EUR"):
            """The price."""
            seen.append(id_)
            return [id_, currency]

    shop = Shop()
    assert shop.price(1) == shop.price(currency="EUR", id_=1) == [1, "EUR"]
    assert shop.price(1, "USD") == shop.price(1, currency="USD") == [1, "USD"]
    assert seen == [1, 1]
    assert sorted(r.keys()) == [b"price:1:EUR", b"price:1:USD"]
    assert Shop.price.__doc__ == "The price."


def test_a_template_with_a_wrong_name_is_refused_at_once(r):
    with pytest.raises(ValueError, match="ident"):
        Cache(r).cached("p:{ident}")(lambda id_: id_)


def test_it_asks_the_guard_for_the_item(r):
    guard = Guard(r, "ids", lambda: [1], capacity=1000)
    guard.load()
    find = Cache(r).cached("p:{id_}", guard=guard, item="{id_}")(lambda id_: "row")
    assert (find(1), find(2)) == ("row", None)
    guard.close()


def test_it_wraps_a_coroutine_function(server):
    seen = []

    async def main():
        async with redis.asyncio.Redis(host=server.host, port=server.port) as client:

            @cacheguard.asyncio.Cache(client).cached("p:{id_}")
            async def find(id_):
                seen.append(id_)
                return id_

            return await asyncio.gather(*(find(7) for _ in range(300)))

    assert asyncio.run(main()) == [7] * 300
    assert seen == [7]


def test_the_wrong_kind_of_client_is_refused(r):
    with pytest.raises(TypeError, match="asyncio"):
        cacheguard.asyncio.Cache(r)
    with pytest.raises(TypeError, match="asyncio"):
        Cache(redis.asyncio.Redis())
