"""What an operator does about notices: set a tenant's webhook, list those that fail, and have them tried again."""

import base64
import secrets
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from regie.db import notices, tenants
from regie.db.cursors import Cursor
from regie.db.notices import Kind, Notice
from regie.db.tenants import Webhook
from regie.errors import SetupError
from regie.store import Store
from regie.store.tenants import changing_policy
from regie.wire.views import Page, moment


class FailedNotice(Struct):
    """`receiver` is the tenant of a webhook, or the agent of a hook. With no `next_attempt_at`, it is given up."""

    id: str
    kind: Kind
    receiver: str
    tenant: str
    run_id: str
    type: str
    attempts: int
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None


async def set_webhook(store: Store, tenant: str, url: str | None, *, new_secret: bool = False) -> Webhook:
    """Change the address, the secret or both. What has failed so far is tried again at once."""
    await store.archiver.catch_up()  # It is not told of what came before it.
    async with changing_policy(store) as (transaction, row):
        known = await tenants.webhook(transaction, tenant)
        if not (url := url or (known and known.url)):
            raise SetupError(f"The tenant {tenant!r} has no webhook. Give it one with --webhook-url.")
        secret = (
            known.secret if known and not new_secret else f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
        )
        await tenants.set_webhook(transaction, tenant, Webhook(url, secret), row.policy_version)
        await notices.replay(transaction, tenant, None, await store.live.now() * 1000)
    return Webhook(url, secret)


async def remove_webhook(store: Store, tenant: str) -> None:
    async with changing_policy(store) as (transaction, row):
        await tenants.set_webhook(transaction, tenant, None, row.policy_version)
        await notices.delete_of_webhook(transaction, tenant)


async def failed(store: Store, tenant: str | None, limit: int, cursor: str | None = None) -> Page[FailedNotice]:
    found, following = await notices.failed(store.db, tenant, limit, Cursor.parse(cursor))
    return Page(list(map(_view, found)), following and str(following))


async def replay(store: Store, tenant: str | None, ids: Collection[str] | None) -> int:
    now = await store.live.now()
    async with store.db.transaction() as transaction:
        return await notices.replay(transaction, tenant, ids, now * 1000)


def _view(one: Notice) -> FailedNotice:
    times = moment(one.created_at / 1000), moment(one.due_at / 1000) if one.due_at else None
    return FailedNotice(
        one.id, one.kind, one.receiver, one.tenant, one.run_id, one.type, one.attempts, one.error, *times
    )
