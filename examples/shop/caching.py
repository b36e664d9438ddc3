"""The cache and the guard that every pattern uses, and how products are kept in them."""

import os
from operator import itemgetter

from cacheguard import Cache, Guard, Local, Options, Origin
from redis import Redis

from .database import product_ids

redis = Redis.from_url(os.environ["SHOP_REDIS_URL"], decode_responses=True)

# Products are kept in this process too. Without Redis, four requests at a time may query.
cache = Cache(redis, local=Local("product:", max_age=5), direct_loads=4)
# Every build takes `longest_commit`. Here a commit is one COMMIT, to a database on this machine.
guard = Guard(redis, "guard:products", product_ids, capacity=100_000, longest_commit=2)

KEY = "product:{product_id}"
TTL = 300
STALE = 60
JITTER = 20
OPTIONS = Options(
    jitter=JITTER,
    stale=STALE,
    null_ttl=30,
    wait=2,
    guard=guard,
    origin=Origin("mariadb", max_loads=100, trip=200),
    version=itemgetter("version"),
)


def key(product_id: int) -> str:
    return KEY.format(product_id=product_id)
