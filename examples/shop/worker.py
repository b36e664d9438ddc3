"""The loop around both workers."""

import logging
import time
from collections.abc import Callable

from cacheguard import RedisDown
from pymysql import OperationalError
from redis import RedisError


def keep_running(work: Callable[[], None]) -> None:
    """Each `work` starts from its saved position, so after a failure it is simply called again."""
    while True:
        try:
            work()
        except (RedisDown, RedisError, OperationalError) as error:
            logging.warning("trying again in a moment: %s", error)
            time.sleep(0.5)
