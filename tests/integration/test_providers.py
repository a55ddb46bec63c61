"""Each provider's real client, with dummy credentials, against the scripted model in that provider's format."""

import json
import os
from contextlib import aclosing
from pathlib import Path
from unittest import mock

import pytest

from regie import Agent
from regie.errors import SetupError
from regie.testing import Cut, Fail, Raw, Refuse, Say, ScriptedModel, cloud_variables
from regie.testing.wires import Bedrock
from regie.wire.history import Question, text_block
from regie.wire.reasons import Reason
from regie_worker.model.capabilities import Capabilities
from regie_worker.model.definition import Definition
from regie_worker.model.failures import ModelError
from regie_worker.model.message import MessageBuilder
from regie_worker.model.providers import Providers
from tests.support.clouds import ARN, BEDROCK, FOUNDRY, MODELS, VERTEX
from tests.support.docs import snippets
from tests.support.fleet import clean_environment

HELLO = [text_block("Héllo. " * 1000)]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    with ScriptedModel(lambda _: "Fine, thank you.") as model:
        yield model, cloud_variables(model.url, tmp_path_factory.mktemp("clouds"))


@pytest.fixture
def model(stand_in):
    model, variables = stand_in
    model.requests.clear()
    own = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "for-anthropic"}
    with mock.patch.dict(os.environ, clean_environment() | variables | own, clear=True):
        yield model


@pytest.fixture
async def providers(model):
    async with aclosing(Providers(slots=2, stall_timeout=30, scripted_model_url=None)) as providers:
        yield providers


async def ask(providers, name, **options):
    definition = Definition(Agent("mine"), name, Capabilities.of(name, None, 200_000), ())
    request = definition.request([Question("run", HELLO)])
    message = MessageBuilder(lambda _: None, lambda *_: None, lambda _: None)
    await providers.of(name).stream(request.body(100), request.headers, message.feed, **options)
    message.end()
    return message


async def failure(providers, name):
    with pytest.raises(ModelError) as caught:
        await ask(providers, name)
    return caught.value


@pytest.mark.parametrize(
    "name", [*MODELS, ARN, "bedrock:global.anthropic.claude-opus-4-8", "vertex:claude-haiku-4-5@20251001"]
)
async def test_a_request_is_answered_and_cached(providers, model, name):
    headers = []
    await ask(providers, name)
    message = await ask(providers, name, on_headers=headers.append)
    assert message.content == [text_block("Fine, thank you.")] and message.usage["cache_read_input_tokens"] > 1024
    assert [request.model for request in model.requests] == [name, name] and len(headers) == 1
    assert "for-anthropic" not in str(model.requests[0].headers)


@pytest.mark.parametrize("name", ["claude-sonnet-4-6", *MODELS])
async def test_tokens_are_counted_as_a_stream_counts_them(providers, name):
    message = await ask(providers, name)
    assert await providers.of(name).count_tokens(name, HELLO) == message.context_tokens - message.usage["output_tokens"]


async def test_a_provider_that_cannot_count_is_not_asked_again(providers, model):
    with mock.patch.object(model, "behind_proxy", True):
        assert await providers.of(FOUNDRY).count_tokens(FOUNDRY, HELLO) is None
    assert await providers.of(FOUNDRY).count_tokens(FOUNDRY, HELLO) is None
    assert await providers.of(FOUNDRY).count_tokens("foundry:another", HELLO)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Refuse(429, "rate_limit_error"), Reason.RATE_LIMITED),
        (Refuse(529, "overloaded_error"), Reason.OVERLOADED),
        (Refuse(401, "authentication_error"), Reason.AUTH),
        (Refuse(404, "not_found_error"), Reason.NOT_FOUND),
        (Refuse(500), Reason.UNAVAILABLE),
        (Say(["Half", Fail("rate_limit_error")]), Reason.RATE_LIMITED),
        (Say(["Half", Fail("overloaded_error")]), Reason.OVERLOADED),
        (Say(["Half", Fail("invalid_request_error")]), Reason.REJECTED),
        (Say(["Half", Fail("api_error")]), Reason.UNAVAILABLE),
    ],
)
async def test_an_error_has_its_reason_its_text_and_its_request_id(providers, model, name, reply, reason):
    model.script(reply)
    error = await failure(providers, name)
    assert error.reason is reason and error.text.startswith("scripted") and error.facts()["provider_request_id"]


@pytest.mark.parametrize("reply", [Say(["Half", Cut()]), Say(["Half", Cut(cleanly=True)]), Raw([b"no frame at all"])])
async def test_a_broken_stream_from_bedrock_is_worth_another_try(providers, model, reply):
    model.script(reply)
    assert (await failure(providers, BEDROCK)).is_passing


async def test_frames_may_be_split_anywhere(providers, model):
    begun = {"usage": {}, "content": [text_block("Été")], "stop_reason": "end_turn"}
    wire = Bedrock(mock.MagicMock(raw_path="/"))
    frames = wire.event({"type": "message_start", "message": begun}) + wire.event({"type": "message_stop"})
    model.script(Raw([frames[at : at + 7] for at in range(0, len(frames), 7)]))
    assert (await ask(providers, BEDROCK)).content == [text_block("Été")]


async def test_a_wrong_aws_secret_is_refused(providers):
    os.environ.update(AWS_SECRET_ACCESS_KEY="wrong", AWS_REGION="eu-west-3")  # The SDK keeps a session for each region.
    assert (await failure(providers, BEDROCK)).reason is Reason.AUTH


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        (BEDROCK, {"AWS_BEARER_TOKEN_BEDROCK": "mine"}),
        (VERTEX, {"ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer mine", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}),
    ],
)
async def test_a_token_needs_no_other_credentials(providers, model, name, variables):
    os.environ.update(variables, GOOGLE_APPLICATION_CREDENTIALS=os.devnull)
    await ask(providers, name)
    assert model.requests[0].headers["authorization"] == "Bearer mine"


async def test_googles_token_is_renewed_when_it_expires_and_only_then(providers, model):
    with mock.patch.object(model, "token_seconds", 1):
        await ask(providers, VERTEX)
    await ask(providers, VERTEX)
    await ask(providers, VERTEX)
    first, second, third = (request.headers["authorization"] for request in model.requests)
    assert first != second == third


async def test_a_token_that_google_refuses_is_a_matter_of_credentials(providers, model, tmp_path):
    account = json.loads(Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
    (file := tmp_path / "account.json").write_text(json.dumps(account | {"token_uri": f"{model.url}/gone"}))
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(file)
    assert (await failure(providers, VERTEX)).reason is Reason.AUTH


@pytest.mark.parametrize(
    ("name", "variables", "said"),
    [
        (BEDROCK, {"AWS_REGION": None}, "needs AWS_REGION"),
        (BEDROCK, {"AWS_PROFILE": "typo"}, r"profile \(typo\) could not be found"),
        (VERTEX, {"CLOUD_ML_REGION": None}, "needs CLOUD_ML_REGION"),
        (VERTEX, {"GOOGLE_APPLICATION_CREDENTIALS": "/no/such.json"}, "such.json was not found"),
        (VERTEX, {"ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer mine"}, "needs ANTHROPIC_VERTEX_PROJECT_ID"),
        (FOUNDRY, {"ANTHROPIC_FOUNDRY_API_KEY": None}, "needs ANTHROPIC_FOUNDRY_API_KEY"),
        (FOUNDRY, {"ANTHROPIC_FOUNDRY_BASE_URL": None}, "needs either ANTHROPIC_FOUNDRY_RESOURCE"),
    ],
)
async def test_what_is_missing_is_named(providers, name, variables, said):
    for variable, value in variables.items():
        os.environ.update({variable: value}) if value else os.environ.pop(variable)
    with pytest.raises(SetupError, match=said):
        await providers.of(name).describe(name)


def test_the_example_in_the_docs_passes(model, tmp_path, monkeypatch):
    names = {}
    for snippet in snippets("docs/providers.md", "python"):
        exec(snippet, names)
    names["test_the_sdk_reads_a_reply_from_bedrock"](tmp_path, monkeypatch)
