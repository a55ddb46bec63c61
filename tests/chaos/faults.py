"""What goes wrong, and the supervisor that starts again whatever has ended."""

import math
import random
import signal
import sqlite3
import time
from collections import Counter
from pathlib import Path

AGENTS = Path(__file__).with_name("agents.py")
GATEWAYS, WORKERS, LEASE = 2, 3, 3
POISONED = 66
"""The exit status of a worker that the poisonous tool kills."""


class Storm:
    def __init__(self, fleet, proxy, postgres, seed, env):
        """With no `postgres`, the fleet's database is SQLite."""
        self.dealt = Counter()
        self.deaths = []
        """Processes that ended in a way that no fault explains."""
        self._fleet, self._proxy, self._rng = fleet, proxy, random.Random(seed)
        self._postgres, self._database_is_away = postgres, False
        self._settings = {"redis_url": proxy.url, "lease_seconds": LEASE, "env": env | {"POISONED": str(POISONED)}}
        self._nodes = [fleet.gateway(wait=False, **self._settings) for _ in range(GATEWAYS)]
        self._nodes += [fleet.worker(AGENTS, wait=False, **self._settings) for _ in range(WORKERS)]
        self._exit_codes, self._mendings, self._frozen, self._deck = {}, [], set(), []
        self.calm()

    def strike(self):
        """Deal the next fault, and supervise until it is time for another. Faults overlap."""
        if not self._deck:
            self._deck = [(fault, role) for fault in (self._kill, self._freeze, self._drain) for role in _ROLES]
            self._deck += [(self._restart_redis, "SIGTERM"), (self._restart_redis, "SIGKILL")]
            self._deck += [(self._cut,), (self._silence,), (self._lose, "request"), (self._lose, "reply")]
            self._deck += [(self._harm_database, *fault) for fault in self._database_faults()]
            self._rng.shuffle(self._deck)
        fault, *arguments = self._deck.pop()
        self.dealt[fault(*arguments)] += 1
        next_fault = time.monotonic() + self._rng.uniform(1, 4)
        self._supervise_until(lambda: time.monotonic() > next_fault)

    def calm(self, chats=()):
        """Supervise until these have ended, and all is sound."""
        self._supervise_until(lambda: all(chat.done() for chat in chats), patience=math.inf)
        self._supervise_until(lambda: not self._mendings and all(map(self._is_sound, self._nodes)))
        for node in self._nodes:
            self._fleet.await_ready(node)

    def _kill(self, role):
        node = self._victim(role)
        self._exit_codes[node] = -signal.SIGKILL
        node.kill()
        return f"kill -9 of a {role}"

    def _drain(self, role):
        node = self._victim(role)
        self._exit_codes[node] = 0
        node.process.terminate()
        return f"SIGTERM of a {role}"

    def _freeze(self, role):
        node = self._victim(role)
        node.process.send_signal(signal.SIGSTOP)
        self._frozen.add(node)

        def wake():
            node.process.send_signal(signal.SIGCONT)
            self._frozen.remove(node)

        self._after(self._rng.uniform(0.7, 2) * LEASE, wake)
        return f"SIGSTOP of a {role}"

    def _restart_redis(self, how):
        server = self._fleet.server
        server.process.send_signal(signal.Signals[how])
        server.process.wait()
        time.sleep(self._rng.choice((0, 0.3, 1.3)) * LEASE)
        server.start()
        return f"{how} and restart of Redis"

    def _cut(self):
        self._proxy.cut()
        return "every Redis connection cut"

    def _silence(self):
        self._proxy.silence()
        return "every Redis connection silenced"

    def _lose(self, what):
        self._proxy.judge = lambda _: what if random.random() < 0.2 else None
        self._after(1, lambda: setattr(self._proxy, "judge", None))
        return f"a second of losing one Redis {what} in five"

    def _database_faults(self):
        """Each has a name, a beginning and an end."""
        if not (postgres := self._postgres):
            other = sqlite3.connect(self._fleet.folder / "regie.db", timeout=60)
            return [("SQLite locked by another program", lambda: other.execute("BEGIN IMMEDIATE"), other.close)]
        return [
            ("fast stop and restart of Postgres", postgres.stop, postgres.start),
            ("crash and restart of Postgres", lambda: postgres.stop(signal.SIGQUIT), postgres.start),
            ("SIGSTOP of Postgres", postgres.freeze, postgres.thaw),
            ("every Postgres connection cut, twice", postgres.cut, postgres.cut),
        ]

    def _harm_database(self, name, begin, end):
        self._supervise_until(lambda: not self._database_is_away)
        begin()
        self._database_is_away = True

        def mend():
            end()
            self._database_is_away = False

        self._after(self._rng.choice((0.1, 1, 2, 4)) * LEASE, mend)
        return name

    def _victim(self, role):
        def candidates():
            return [node for node in self._nodes if _role(node) == role and self._is_sound(node)]

        self._supervise_until(candidates)
        sound = candidates()
        return sound[int(self._rng.random() * len(sound))]

    def _is_sound(self, node):
        return node.alive and node not in self._frozen and node not in self._exit_codes and _has_started(node)

    def _after(self, seconds, mend):
        self._mendings.append((time.monotonic() + seconds, mend))

    def _supervise_until(self, condition, patience=180):
        give_up = time.monotonic() + patience
        while not condition():
            assert time.monotonic() < give_up, "the fleet does not recover"
            for mending in [mending for mending in self._mendings if mending[0] < time.monotonic()]:
                self._mendings.remove(mending)
                mending[1]()
            self._nodes = [node if node.alive else self._replace(node) for node in self._nodes]
            time.sleep(0.1)

    def _replace(self, node):
        code, never_connected = node.process.returncode, not _has_started(node) and "Cannot reach " in node.log
        if code not in (self._exit_codes.get(node), POISONED) and not never_connected:
            self.deaths.append(f"no process dies by itself: a {_role(node)} ended with {code}: {node.log[-3000:]}")
        if node.port:
            return self._fleet.gateway(port=node.port, wait=False, **self._settings)
        return self._fleet.worker(AGENTS, wait=False, **self._settings)


_ROLES = ("gateway", "worker", "worker")


def _role(node):
    return "gateway" if node.port else "worker"


def _has_started(node):
    return f"{_role(node)} ready" in node.log
