"""Posts notices to tenants' webhooks, signed as Standard Webhooks says."""

from datetime import UTC, datetime
from typing import NoReturn

import aiohttp
import msgspec
import standardwebhooks

from regie.db import notices, tenants
from regie.db.notices import Notice
from regie.db.tenants import Webhook
from regie.store import Store
from regie.store.courier import Courier, DeliveryError
from regie.wire.views import moment


class WebhookCourier(Courier):
    kind, timeout = "webhook", 15
    _http: aiohttp.ClientSession

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._webhooks: dict[str, Webhook] = {}
        self._policy_version = 0

    async def deliver_forever(self) -> NoReturn:
        connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=cookies) as self._http:
            await super().deliver_forever()

    async def receivers(self) -> list[str]:
        store = self._store
        if (version := store.policy_version) != self._policy_version:
            self._webhooks, self._policy_version = await tenants.webhooks(store.db), version
        due = await notices.tenants_due(store.db, await store.live.now() * 1000) if self._webhooks else []
        return [tenant for tenant in due if tenant in self._webhooks]

    async def deliver(self, notice: Notice) -> None:
        # Read anew, so that nothing goes to an address or with a secret that has been replaced.
        if not (webhook := (await tenants.webhooks(self._store.db, notice.tenant)).get(notice.tenant)):
            return
        at, now = moment(notice.created_at / 1000), datetime.now(UTC)
        body = msgspec.json.encode({"type": notice.type, "timestamp": at, "data": msgspec.Raw(notice.run_json)})
        headers = {
            "content-type": "application/json",
            "user-agent": "regie",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(notice.id, now, body.decode()),
        }
        try:
            async with self._http.post(webhook.url, data=body, headers=headers, allow_redirects=False) as response:
                status = response.status
        except aiohttp.ClientConnectorError as error:
            raise DeliveryError(f"Cannot connect: {error.os_error}") from None
        if not 200 <= status < 300:
            raise DeliveryError(f"HTTP {status}." + (" Redirects are not followed." if 300 <= status < 400 else ""))
