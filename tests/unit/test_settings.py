"""Settings as people save and type them."""

import os

import pytest

from regie.errors import SetupError
from regie.settings import load_settings
from tests.support import settings_page
from tests.support.fleet import clean_environment

SAMPLE = "# Réglages\nREGIE_DAILY_BUDGET_USD=12.5\nREGIE_MODEL=claude-opus-4-8\nANTHROPIC_API_KEY=sk-1\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, clean = dict(os.environ), clean_environment()
    del clean["ANTHROPIC_BASE_URL"]

    def load(dotenv="", **variables):
        (tmp_path / ".env").write_bytes(dotenv.encode() if isinstance(dotenv, str) else dotenv)
        os.environ.clear()
        os.environ.update(clean | variables)
        return load_settings()

    yield load
    os.environ.clear()
    os.environ.update(before)


def test_the_reference_page_matches_the_code():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run: python -m tests.support.settings_page"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE,
        "\ufeff" + SAMPLE.partition("\n")[2].replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.lower(),
        SAMPLE.replace("claude-opus", "Claude-Opus"),
        SAMPLE.replace("=", " = ").replace("\n", "  # why\n"),
        SAMPLE.replace("REGIE", "export REGIE").replace("sk-1", '" sk-1 "'),
        SAMPLE + "a line for some other program\nREGIE_RUN_TIMEOUT=\n",
    ],
)
def test_other_spellings_of_one_file_mean_the_same(load, saved):
    settings = load(saved)
    assert (settings.daily_budget_usd, settings.model) == (12.5, "claude-opus-4-8")
    assert os.environ["ANTHROPIC_API_KEY"] == "sk-1"


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("REGIE_DAILY_BUDGET=5", "Did you mean REGIE_DAILY_BUDGET_USD?"),
        ("# The cap\n\nREGIE_DAILY_BUDGET_USD: 5", ".env, line 3: expected NAME=value"),
        ('REGIE_DAILY_BUDGET_USD="5\n', ".env, line 1"),
        ("REGIE_DAILY_BUDGET_USD=1,000", "REGIE_DAILY_BUDGET_USD is '1,000'"),
        ("REGIE_LEASE_SECONDS=nan", "REGIE_LEASE_SECONDS is 'nan'"),
        ("REGIE_PRICES={m: 1}", "REGIE_PRICES is not valid JSON"),
        ('REGIE_PRICES={"m": {"input": 1}}', "REGIE_PRICES.m.output: Field required"),
        ("REGIE_CORS_ORIGINS=example.com", "REGIE_CORS_ORIGINS: 'example.com' is not an origin"),
        ("REGIE_JWT_ISSUER=me", "also needs REGIE_JWT_JWKS_URL"),
        ("ANTHROPIC_API_KEY=“sk-1”", "ANTHROPIC_API_KEY has a space, a quote"),
        ("ANTHROPIC_BASE_URL=proxy.example", "must start with https://"),
        (SAMPLE.encode("utf-16"), "not UTF-8"),
        ("REGIE_MODEL=x".encode("utf-16-le"), "not UTF-8"),
        (SAMPLE.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_slip_is_named(load, saved, message):
    with pytest.raises(SetupError) as refused:
        load(saved)
    assert message in str(refused.value)


def test_the_environment_wins_over_the_file(load):
    assert load(SAMPLE, REGIE_DAILY_BUDGET_USD=" 3 ").daily_budget_usd == 3


def test_variables_of_kubernetes_services_are_not_taken_for_misspellings(load):
    names = ["REGIE_PORT", "REGIE_SERVICE_HOST", "REGIE_REDIS_PORT", "REGIE_REDIS_SERVICE_PORT", "REGIE_GATEWAY_PORT"]
    assert load(**dict.fromkeys(names, "1")) == load()


def test_a_password_goes_only_to_the_redis_that_the_url_names(load):
    assert load(REGIE_REDIS_PASSWORD="pw").redis_password is None
    assert load(REGIE_REDIS_PASSWORD="pw", REGIE_REDIS_URL="redis://redis").redis_password.get_secret_value() == "pw"
