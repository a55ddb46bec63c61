"""Runs users through a fleet under random faults, and then checks the promises. Exits with 1 on any violation."""

import argparse
import io
import itertools
import json
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stdout

from regie.store import notices
from tests.chaos.checker import Checker
from tests.chaos.clients import Client, Scheduler
from tests.chaos.faults import Storm
from tests.chaos.model import Model
from tests.chaos.unfenced import unfenced
from tests.support.fleet import Fleet
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.receiver import Receiver

ROOMY = {
    "runs_per_minute": 10**6,
    "user_runs_per_minute": 10**6,
    "user_max_streams": 1000,
    "user_daily_budget_usd": 10**5,
}
PRICES = json.dumps(
    {"claude-opus-4-8": {"input": 0.01, "output": 25}, "claude-haiku-4-5": {"input": 0.01, "output": 5}}
)
"""A call reserves $2.50 and costs about $0.001, so a budget stays tight for long and is never spent."""
REQUEUES = ("takeover", "handover", "budget", "backoff")


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="at least so many runs (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=30, help="at least so many faults (default: %(default)s)")
    parser.add_argument("--clients", type=int, default=30, help="users at once (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults' order and the users' questions")
    parser.add_argument("--sqlite", action="store_true", help="use SQLite instead of Postgres")
    parser.add_argument("--without-fencing", action="store_true", help="break the product, to see the checker fail")
    return parser.parse_args()


def tight_budget(options):
    """It has room for the calls of a quarter of the clients at once, besides what they will spend."""
    return 2.5 * (1 + options.clients / 4) + 0.002 * max(options.runs, 100 * options.faults)


def say(line):
    print(line, file=sys.__stdout__, flush=True)


def weather(storm, clients, options):
    """Faults go on until there have been enough of both, so every one of them meets a fleet under load."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(clients)) as pool:
        poisoner, *innocents = clients
        chats = [pool.submit(poisoner.poison, stop), *(pool.submit(client.chat, stop) for client in innocents)]
        try:
            while not any(chat.done() for chat in chats):
                runs, faults = sum(len(client.exchanges) for client in clients), storm.dealt.total()
                if faults % 10 == 0:
                    say(f"{runs} runs through {faults} faults so far")
                if runs >= options.runs and faults >= options.faults:
                    break
                storm.strike()
        finally:
            stop.set()
            storm.calm(chats)
        failures = [chat.exception() for chat in chats]
        failures += [last.exception() for last in [pool.submit(client.continue_threads) for client in clients]]
    return [f"each client gets its answer: {failure!r}" for failure in failures if failure]


def summarise(storm, clients, exchanges, milestones):
    events = [event for exchange in exchanges for event in exchange.events]
    endings = Counter(f"runs {exchange.status} ({exchange.outcome})" for exchange in exchanges)
    seen = Counter(
        f"{event.name} events" for event in events if event.name in ("tool_use", "confirm_required", "reset", "steer")
    )
    seen.update(f"returns to the queue ({what})" for run in milestones.values() for what in run if what in REQUEUES)
    seen.update("runs resumed by a supervisor who hung up" for exchange in exchanges if exchange.is_detached)
    seen["runs of sub-agents"] = sum(bool(exchange.parent) for exchange in exchanges)
    seen["steering messages"] = sum(len(client.steering) for client in clients)
    seen["runs begun by a late steering message"] = sum("next_run_id" in one.events[-1].data for one in exchanges)
    seen["ticks"] = sum(len(client.ticks) for client in clients)
    for what, count in [*sorted(storm.dealt.items()), *sorted(seen.items()), *sorted(endings.items())]:
        say(f"{count:7}  {what}")


def main(options, postgres):
    model, began = Model(options.seed), time.monotonic()
    # With a sync for each write, Redis keeps all that it acknowledged even through kill -9.
    fleet = Fleet("--appendfsync", "always", responder=model, daily_budget_usd=10**5, log_error_text=True)
    fleet.settings["database_url"] = postgres.create_database() if postgres else f"sqlite:///{fleet.folder}/regie.db"
    statuses = random.Random(options.seed)
    with fleet, Proxy(fleet) as proxy, Receiver(lambda: statuses.choice((204, 204, 204, 500))) as receiver:
        env = unfenced(fleet.folder / "copy") if options.without_fencing else {}
        storm = Storm(fleet, proxy, postgres, options.seed, env | {"REGIE_PRICES": PRICES})
        urls, api = (
            [gateway.url for gateway in fleet.gateways],
            fleet.api(daily_budget_usd=tight_budget(options), **ROOMY),
        )
        fleet.in_store(lambda store: notices.set_webhook(store, api.tenant, receiver.url))
        clients = [Client(f"user-{number}", urls, api.key, options.seed) for number in range(1 + options.clients)]
        clients.append(Scheduler(fleet, "user-with-schedules", urls, api.key, options.seed))
        violations = weather(storm, clients, options) + storm.deaths
        checker = Checker(fleet, api, model, clients, receiver)
        violations += checker.violations()
    summarise(storm, clients, checker.exchanges, checker.milestones)
    say(f"{len(receiver.taken()):7}  notices, which took the flaky webhook {len(receiver.posts)} posts")
    for check, alike in itertools.groupby(violations, lambda violation: violation.partition(":")[0]):
        found = list(alike)
        say(
            "\n  ".join(
                [f"{len(found)} violations of '{check}', such as:", *(one.partition(": ")[2] for one in found[:3])]
            )
        )
    say(
        f"{len(checker.exchanges)} runs, {storm.dealt.total()} faults, seed {options.seed}, "
        f"{time.monotonic() - began:.0f} s: {len(violations)} violations"
    )
    return bool(violations)


if __name__ == "__main__":
    options = parse_options()
    # A fleet prints the end of every log, and the checker has read them.
    with redirect_stdout(io.StringIO()), nullcontext() if options.sqlite else Postgres("max_connections=200") as server:
        sys.exit(main(options, server))
