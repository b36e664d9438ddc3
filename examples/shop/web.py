"""The HTTP routes. There is no login, so it listens on loopback only."""

import json
import sys
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cacheguard import CacheGuardError
from pymysql import DataError, OperationalError
from redis import RedisError

from . import access, cache_aside, catalog, flash_sale, read_through, write_behind, write_through
from .caching import guard
from .prewarm import prewarm

Reply = tuple[int, object]
NOT_FOUND = 404, {"error": "not found"}
MAX_PAGE = 100


def number(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 18):
        raise ValueError(f"{text!r} is not a whole number of at most 18 digits")
    return int(text)


def found(body: object) -> Reply:
    return (200, body) if body else NOT_FOUND


def route(method: str, path: list[str], query: Mapping[str, str]) -> Reply:
    match method, path, query:
        case "GET", ["products", id_], _:
            return found(read_through.product(number(id_)))
        case "GET", ["products"], {"ids": ids}:
            if ids.count(",") >= MAX_PAGE:
                raise ValueError(f"a page has at most {MAX_PAGE} ids")
            return 200, cache_aside.page([number(id_) for id_ in ids.split(",")])
        case "PUT", ["products", id_, "name"], {"to": name}:
            return found(cache_aside.rename(number(id_), name))
        case "PUT", ["products", id_, "price"], {"to": price}:
            return found(write_through.set_price(number(id_), number(price)))
        case "POST", ["products"], {"name": name, "price": price}:
            return 201, {"id": catalog.create(name, number(price))}
        case "DELETE", ["products", id_], _:
            return found(catalog.delete(number(id_)) and {"deleted": True})
        case "POST", ["products", id_, "likes"], _:
            if not read_through.product(number(id_)):
                return NOT_FOUND
            write_behind.like(number(id_))
            return 202, {}
        case "POST", ["products", id_, "orders"], {"member": member}:
            if not access.may_buy(number(member)):
                return 403, {"error": "members in good standing only"}
            order = flash_sale.buy(number(id_), number(member))
            return (201, {"order": order}) if order else (409, {"error": "sold out"})
        case "POST", ["members"], _:
            return 201, {"id": access.join()}
        case "PUT", ["denied", member], {"seconds": seconds}:
            if not 0 < number(seconds) < 2**32:
                raise ValueError("seconds is out of range")
            access.deny(number(member), number(seconds))
            return 200, {}
    return 404, {"error": "no such route, or a parameter is missing"}


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> None:
        url = urlsplit(self.path)
        try:
            path, query = url.path.strip("/").split("/"), dict(parse_qsl(url.query))
            status, body = route(self.command, path, query)
        except (ValueError, DataError) as error:
            status, body = 400, {"error": str(error)}
        except (CacheGuardError, RedisError, OperationalError) as error:
            status, body = 503, {"error": str(error)}
        cacheable = self.command == "GET" and status == 200
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Cache-Control", read_through.CACHE_CONTROL if cacheable else "no-store")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")

    do_GET = do_PUT = do_POST = do_DELETE = answer


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    guard.load()
    access.load_members()
    prewarm()
    with Server(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        print(f"The shop is open: curl -i http://127.0.0.1:{server.server_port}/products/1")
        server.serve_forever()
