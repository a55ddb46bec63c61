"""The routes for batches, for a test's `Api`. A batch is given as the API showed it at any time."""

import json

from tests.support.waiting import eventually


def create(api, items, **fields):
    response = api.post("/v1/batches", json={"agent": "plain", "items": items, **fields})
    assert response.status_code == 200, response.text
    return response.json()


def get(api, batch):
    return api.get(f"/v1/batches/{batch['id']}").raise_for_status().json()


def ended(api, batch, timeout=30):
    return eventually(lambda: (now := get(api, batch))["status"] == "ended" and now, timeout)


def results(api, batch, **query):
    response = api.get(f"/v1/batches/{batch['id']}/results", params=query).raise_for_status()
    return [json.loads(line) for line in response.content.splitlines()]
