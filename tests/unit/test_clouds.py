"""Names, prices, capabilities and errors of the clouds' models."""

import pytest

from regie import Agent
from regie.settings import Price, Settings
from regie.wire.reasons import Reason
from regie_worker.model.capabilities import Capabilities
from regie_worker.model.definition import Definition
from regie_worker.model.failures import ModelError
from regie_worker.model.prices import Prices
from tests.support.clouds import ARN, BEDROCK, FOUNDRY, VERTEX


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (" Bedrock : US.Anthropic.Claude-Sonnet-4-6 ", BEDROCK),
        ("VERTEX:CLAUDE-HAIKU-4-5@20251001", "vertex:claude-haiku-4-5@20251001"),
        ("Foundry: Claude-Prod", "foundry:Claude-Prod"),
        (ARN, ARN),
        ("Qwen3:8B", "Qwen3:8B"),
    ],
)
def test_a_name_has_one_spelling(given, meant):
    assert Settings(model=given).model == meant


def test_a_cloud_alone_is_no_model():
    with pytest.raises(ValueError, match="names a cloud, but no model"):
        Settings(model="bedrock: ")


@pytest.mark.parametrize(
    ("model", "region", "dollars"),
    [
        ("bedrock:global.anthropic.claude-opus-4-6-v1", "global", 5),
        ("bedrock:apac.anthropic.claude-opus-4-6-v1", "global", 5.5),
        ("bedrock:anthropic.claude-haiku-4-5-20251001-v1:0", "global", 1.1),
        ("bedrock:arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-6", "us", 3),
        ("vertex:claude-haiku-4-5@20251001", "global", 1),
        ("vertex:claude-haiku-4-5@20251001", "us-east5", 1.1),
        ("vertex:claude-sonnet-4@20250514", "us-east5", 3),
        ("foundry:claude-opus-5-6", "us", 4),
    ],
)
def test_a_model_has_its_clouds_price(monkeypatch, model, region, dollars):
    monkeypatch.setenv("CLOUD_ML_REGION", region)
    usage = {"iterations": [{"input_tokens": 1000, "model": "claude-opus-4-8"}]}
    assert Prices({}).bill(model, usage).cost == round(dollars * 1e6)


@pytest.mark.parametrize(
    "model", [ARN, "foundry:Prod", "foundry:gpt-4o", "vertex:claude-opus-5-9", "bedrock:us-gov.anthropic.claude-opus-5"]
)
def test_a_name_that_does_not_tell_needs_a_price_of_its_own(model):
    assert not Prices({}).knows(model)
    own = Prices({f" {model[0].upper()}{model[1:]}": Price(input=7, output=0)})
    assert own.bill(model, {"input_tokens": 1000}).cost == 7_000_000


@pytest.mark.parametrize(
    ("model", "window", "is_recent"),
    [
        (BEDROCK, 1_000_000, True),
        ("bedrock:eu.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000, False),
        ("vertex:claude-sonnet-4@20250514", 200_000, False),
        ("foundry:claude-prod-2", 1_000_000, True),
    ],
)
def test_the_name_tells_what_a_model_can_do(model, window, is_recent):
    can = Capabilities.of(model, None, Prices({}).context_window(model))
    assert (can.context_window, can.adaptive_thinking, can.compaction) == (window, is_recent, is_recent)


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        (BEDROCK, {"server_tools": [{"type": "web_search_20250305"}]}, "Bedrock lacks web_search_20250305"),
        (VERTEX, {"server_tools": [{"type": "web_search_20250305"}, {"type": "web_fetch_1"}]}, "lacks web_fetch_1,"),
        (VERTEX, {"betas": ["files-api-2025-04-14"]}, "Vertex lacks files-api"),
        (FOUNDRY, {"server_tools": [{"type": "advisor_20260301"}]}, "Foundry lacks advisor"),
        (FOUNDRY, {"effort": "xhigh"}, "only low, medium, high, max"),
    ],
)
def test_what_a_provider_lacks_is_named(model, options, said):
    with pytest.raises(ValueError, match=said):
        Definition(Agent("mine", **options), model, Capabilities.of(model, None, 200_000), ())


def aws(status, kind, message):
    return {"message": message}, status, {"x-amzn-errortype": f"{kind}:http://internal.amazon.com/coral/"}


def google(status, kind, message):
    return [{"error": {"code": status, "status": kind, "message": message, "details": []}}], status


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (aws(400, "ServiceQuotaExceededException", "Too many tokens"), Reason.RATE_LIMITED),
        (aws(408, "ModelTimeoutException", "Timed out"), Reason.STALLED),
        (aws(424, "ModelErrorException", "Try again"), Reason.UNAVAILABLE),
        (aws(400, "ValidationException", "The provided model identifier is invalid."), Reason.NOT_FOUND),
        (aws(400, "ValidationException", "Invocation with on-demand throughput isn’t supported."), Reason.NOT_FOUND),
        (aws(400, "ValidationException", "too many total text bytes: 9000001 > 9000000"), Reason.TOO_LARGE),
        (aws(403, "AccessDeniedException", "User: arn:aws:iam::1:role/billing is not authorized"), Reason.AUTH),
        (aws(403, "AccessDeniedException", "Denied due to INVALID_PAYMENT_INSTRUMENT"), Reason.BILLING),
        (google(404, "NOT_FOUND", "Model `projects/billing-prod/locations/us` was not found"), Reason.NOT_FOUND),
        (google(400, "FAILED_PRECONDITION", "The model is not servable in region us-east1."), Reason.NOT_FOUND),
        (google(403, "PERMISSION_DENIED", "This API method requires billing to be enabled."), Reason.BILLING),
        (({"error": {"type": "invalid_request_error", "message": "Prompt is too long"}}, 413), Reason.REJECTED),
        (({"error": {"code": "unknown_model", "message": "Unknown model: prod"}}, 400), Reason.NOT_FOUND),
        (({"statusCode": 401, "message": "Unauthorized."}, 401), Reason.AUTH),
    ],
)
def test_a_clouds_error_has_our_reason(response, reason):
    assert ModelError.from_body(*response).reason is reason
