"""Prometheus metrics. All are figures of the whole fleet, read from Redis, so every gateway gives the same.

A label holds an agent's or a tool's name, or one of a fixed set of words: never anything that a caller chose.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from fastapi import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from regie.live import counters
from regie.live.counters import Totals
from regie.live.records import NANO
from regie.store import overview
from regie.store.overview import Overview
from regie_gateway.http import guard
from regie_gateway.http.context import CurrentContext

router = guard.router("operators", guard.Access.MONITORS)

Samples = Mapping[tuple[str, ...], float]

# The name, the field of `overview.Queue`, and the help.
_QUEUE_GAUGES = (
    ("queue_depth", "depth", "Runs that wait for a worker. Running ones do not count."),
    ("queue_oldest_wait_seconds", "oldest_wait_seconds", "How long the oldest of them has waited."),
    ("queue_paused", "paused", "1 while an operator has paused the agent."),
    ("queue_workers", "workers", "Workers that take this agent's runs."),
    ("queue_free_slots", "free_slots", "Free slots on those workers, which their other agents share."),
    ("runs_running", "running", "Runs that a worker holds."),
    ("runs_awaiting_confirmation", "waiting", "Runs that wait for an approval or a client tool's result."),
)
# The name, the name in the store, and the help.
_HISTOGRAMS = (
    ("queue_wait_seconds", "queue_wait", "From entering the queue to being taken by a worker."),
    ("first_token_seconds", "first_token", "From admission to the model's first output."),
    ("run_duration_seconds", "duration", "From admission to the end, with any wait for an approval."),
)
# The name, which the store uses too, the labels after `agent`, and the help.
_AGENT_COUNTERS = (
    ("runs", ("status", "reason"), "Runs that have ended. The reason is the error's, or else the stop reason."),
    ("turns", (), "Model calls started."),
    ("tool_calls", ("tool", "outcome"), "Tool calls that have ended."),
    ("disconnects", (), "Viewers that left before their run's end."),
    ("retries", ("reason",), "Model calls that failed and were made again."),
    ("requeues", ("reason",), "Runs that went back to the queue: a takeover, a handover, or to wait."),
)
_TOKEN_TYPES = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_creation_input_tokens": "cache_write",
    "cache_read_input_tokens": "cache_read",
}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(context: CurrentContext) -> Response:
    """The whole fleet's metrics, in Prometheus's text format."""
    scrape = _Scrape(await overview.read(context.store), await counters.totals(context.live))
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _Scrape(Collector):
    now: Overview
    totals: Totals

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield from self._fleet()
        yield from self._histograms()
        yield from self._counters()

    def _queues(self) -> Iterator[Metric]:
        for name, field, text in _QUEUE_GAUGES:
            yield _gauge(name, text, ["agent"], {(queue.agent,): getattr(queue, field) for queue in self.now.queues})

    def _fleet(self) -> Iterator[Metric]:
        now = self.now
        for name, value, text in (
            ("slots_used", now.used_slots, "Workers' slots that hold a run."),
            ("slots_free", now.free_slots, "Workers' slots that could take one. A draining worker has none."),
            ("viewers", sum(gateway.used for gateway in now.gateways), "Open streams."),
            ("tenants_paused", len(now.paused_tenants), "Tenants that an operator has paused."),
            ("spent_today_usd", now.spent_today_usd, "Dollars spent in this UTC day."),
            ("daily_budget_usd", now.daily_budget_usd, "The fleet's budget for a day."),
            ("redis_memory_used_ratio", now.redis_memory_used, "The share of its limit that Redis uses; 0 with none."),
            ("database_up", now.database_reachable, "1 while the gateway that answers can reach the database."),
            ("outbox_depth", now.outbox.depth, "Changes of runs that wait in Redis for the database."),
            ("outbox_oldest_seconds", now.outbox.oldest_seconds, "How long the oldest of them has waited."),
        ):
            yield _gauge(name, text, [], {(): value})
        roles = {("gateway",): now.gateways, ("worker",): now.workers}
        alive: Samples = {role: len(processes) for role, processes in roles.items()}
        lags: Samples = {role: max((one.loop_lag for one in group), default=0) for role, group in roles.items()}
        yield _gauge("processes", "Processes that are alive.", ["role"], alive)
        yield _gauge("event_loop_lag_seconds", "The longest recent delay of any process's event loop.", ["role"], lags)

    def _histograms(self) -> Iterator[Metric]:
        for name, stored, text in _HISTOGRAMS:
            family = HistogramMetricFamily(f"regie_{name}", text, labels=["agent"])
            for queue in self.now.queues:
                histogram = self.totals.histogram(stored, queue.agent)
                buckets = [(floatToGoString(bound), count) for bound, count in histogram.buckets]  # type: ignore[no-untyped-call]
                family.add_metric([queue.agent], buckets, histogram.sum_seconds)
            yield family

    def _counters(self) -> Iterator[Metric]:
        read = self.totals.counter
        for name, labels, text in _AGENT_COUNTERS:
            yield self._by_agent(name, text, labels, read(name, 1 + len(labels)))
        takeovers: Samples = {(agent,): n for (agent, why), n in read("requeues", 2).items() if why == "takeover"}
        tokens: Samples = {(agent, _TOKEN_TYPES[kind]): n for (agent, kind), n in read("tokens", 2).items()}
        dollars: Samples = {agent: cost / NANO for agent, cost in read("cost", 1).items()}
        yield self._by_agent("takeovers", "Runs put back in the queue because their worker died.", (), takeovers)
        yield self._by_agent("tokens", "Tokens billed: input, output, cache_write or cache_read.", ("type",), tokens)
        yield self._by_agent("cost_usd", "Dollars spent, with estimates for calls that were cut short.", (), dollars)
        yield _counter("refusals", "Requests and model calls that a limit refused.", ["limit"], read("refusals", 1))
        attempts: Samples = dict.fromkeys(product(("webhook", "hook"), ("delivered", "failed", "given_up")), 0)
        attempts = {**attempts, **read("notices", 2)}
        yield _counter("notices", "Attempts to deliver a notice of a pause or an end.", ["kind", "outcome"], attempts)

    def _by_agent(self, name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
        """A series starts at 0 where its labels are known beforehand, so that `increase` sees its first event."""
        zeros: Samples = {} if labels else {(queue.agent,): 0 for queue in self.now.queues}
        return _counter(name, text, ["agent", *labels], {**zeros, **samples})


def _gauge(name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"regie_{name}", text, labels=labels), samples)


def _counter(name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"regie_{name}", text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in sorted(samples.items()):
        family.add_metric(labels, value)
    return family
