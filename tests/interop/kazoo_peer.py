"""Real kazoo, which answers each line of standard input with one line."""

import sys

from kazoo.client import KazooClient
from kazoo.exceptions import LockTimeout
from kazoo.recipe.lock import Lock

OUR_MARKERS: list[str] = ["-lock-", "__READ__", "__WRIT__", "-latch-"]


def obey(locks: dict[str, Lock], order: list[str]) -> str:
    lock = locks[order[1]]
    if order[0] == "release":
        lock.release()
        return "ok"
    try:
        return str(lock.acquire(timeout=int(order[2]) / 1000)).lower()
    except LockTimeout:
        return "false"


def main() -> None:
    client = KazooClient(sys.argv[1])
    client.start()
    locks = {
        "mutex": client.Lock("/mutex", extra_lock_patterns=OUR_MARKERS),
        "latch": client.Lock("/latch", extra_lock_patterns=OUR_MARKERS),
        "write": client.WriteLock("/rw", extra_lock_patterns=OUR_MARKERS),
        "read": client.ReadLock("/rw", extra_lock_patterns=["__WRIT__"]),
    }
    for line in sys.stdin:
        print(obey(locks, line.split()), flush=True)


if __name__ == "__main__":
    main()
