"""CPU per delta in each client protocol, at 200 streams."""

import secrets

from bench.report import Plan, Report, amount, shares
from bench.rig.client import Request
from bench.rig.contenders import AGENT, Model, Server, regie
from bench.rig.load import STEADY, Asking, Window, median_window, native, steady_window

_NATIVE = "native"


def _ai_sdk(server: Server) -> Request:
    message = {"id": "question", "role": "user", "parts": [{"type": "text", "text": str(STEADY)}]}
    body = {"id": secrets.token_hex(8), "messages": [message], "trigger": "submit-message"}
    return server.request(f"/v1/ai-sdk/{AGENT}", body)


def _ag_ui(server: Server) -> Request:
    body = {"threadId": secrets.token_hex(8), "runId": secrets.token_hex(8), "state": {}, "forwardedProps": {}}
    body |= {"messages": [{"id": "question", "role": "user", "content": str(STEADY)}], "tools": [], "context": []}
    return server.request(f"/v1/ag-ui/{AGENT}", body)


_PROTOCOLS: dict[str, Asking] = {
    _NATIVE: native,
    "/chat": lambda server: server.request("/chat", {"prompt": str(STEADY)}),
    "AI SDK": _ai_sdk,
    "AG-UI": _ag_ui,
}


async def measure(model: Model, plan: Plan) -> Report:
    rounds, seconds = plan.size(3, 1), plan.window(1.5)
    windows: dict[str, list[Window]] = {name: [] for name in _PROTOCOLS}
    async with regie(model) as server:
        for name in [*_PROTOCOLS] * rounds:
            windows[name].append(await steady_window(server, seconds, request=_PROTOCOLS[name]))

    report = Report(conditions=f"Windows of {seconds:g} s, taken in turns: the median of {rounds}.")
    medians = {name: median_window(taken) for name, taken in windows.items()}
    for name, window in medians.items():
        cost = window.cpu_per_delta
        report.rows.append(
            {"protocol": name, "CPU per delta": amount(cost, "µs"), "by process": shares(window.cpu_by_role)}
        )
        if name != _NATIVE:
            report.at_most(f"CPU per delta: {name} over native", cost / medians[_NATIVE].cpu_per_delta, 1.5, "×")
    return report
