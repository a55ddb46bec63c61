import pytest

from regie.settings import Price
from regie_worker.model.prices import Prices

MILLION = 10**6
KINDS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def dollars(model, usage, **overrides):
    return Prices(overrides).bill(model, usage).cost / 1e9


@pytest.mark.parametrize(
    ("model", "per_million"), [("claude-opus-4-8", [5, 25, 6.25, 0.5]), ("claude-opus-5-5", [4, 20, 5, 0.2])]
)
def test_each_kind_of_token_has_its_list_price(model, per_million):
    assert [dollars(model, {kind: MILLION}) for kind in KINDS] == per_million


def test_an_override_without_cache_prices_gets_the_usual_multiples():
    own = {"claude-opus-4-8": Price(input=2, output=3)}
    assert [dollars("claude-opus-4-8", {kind: MILLION}, **own) for kind in KINDS] == [2, 3, 2.5, 0.2]


def test_a_cache_write_for_an_hour_costs_double():
    usage = {"cache_creation_input_tokens": MILLION, "cache_creation": {"ephemeral_1h_input_tokens": MILLION}}
    assert dollars("claude-opus-4-8", usage) == 10


def test_a_long_prompt_moves_to_the_dearer_tier_cached_or_not():
    assert dollars("claude-sonnet-4-5", {"input_tokens": 100_000}) == 0.3
    assert dollars("claude-sonnet-4-5", {"input_tokens": 100_000, "cache_read_input_tokens": 200_000}) == 0.72


def test_compaction_and_web_searches_are_billed():
    iterations = [{"type": "compaction", "input_tokens": MILLION}, {"type": "message", "output_tokens": MILLION}]
    usage = {"output_tokens": MILLION, "iterations": iterations, "server_tool_use": {"web_search_requests": 3}}
    assert dollars("claude-opus-4-8", usage) == 30.03
