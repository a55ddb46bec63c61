"""Reads the streams of the AI SDK and AG-UI, whose frames have only `data`."""

import json


class Chunks:
    def __init__(self, api, method, path, body=None):
        self.response = api.send(api.build_request(method, path, json=body), stream=True)
        assert self.response.status_code == 200, self.response.read()
        self.run_id = self.response.headers["location"].rpartition("/")[2]
        self.seen = []
        self._lines = self.response.iter_lines()

    def until(self, kind):
        """Read up to the next chunk of that type, and return it."""
        for line in self._lines:
            if line.startswith("data: "):
                self.seen.append({"type": "[DONE]"} if line == "data: [DONE]" else json.loads(line[6:]))
                if self.seen[-1]["type"] == kind:
                    return self.seen[-1]
        assert kind is None, f"the stream ended with no {kind}: {self.seen}"
        return None

    def of(self, kind):
        self.until(None)
        return [chunk for chunk in self.seen if chunk["type"] == kind]

    def one(self, kind):
        (chunk,) = self.of(kind)
        return chunk

    @property
    def types(self):
        """In order, with repeats as one, and without the queue position."""
        self.until(None)
        kinds = [one["type"] for one in self.seen if one["type"] != "data-queued" and one.get("name") != "queued"]
        return [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]

    @property
    def text(self):
        return "".join(chunk["delta"] for chunk in self.of("text-delta") + self.of("TEXT_MESSAGE_CONTENT"))
