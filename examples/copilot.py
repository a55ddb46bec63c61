"""A support copilot that redacts, remembers, and hands refunds to a specialist. Its invoices are made-up sample data.

regie dev examples/copilot.py
regie chat        # then: Ask billing to refund invoice 501
"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from regie import Agent, Blocked, Context, Hooks, ToolError, tool

GUEST = "guest"
"""Stands in for the user when an API key names none, as in `regie chat`."""
CARD_NUMBER = re.compile(r"\b\d(?:[ -]?\d){12,18}\b")


class Redact(Hooks):
    """No card number in a message reaches the model or the database, and none in an answer reaches the customer."""

    def on_input(self, text: str, ctx: Context) -> str:
        if "my password is" in text.lower():
            raise Blocked("Please never send us your password.")
        return CARD_NUMBER.sub("[card]", text)

    def on_output(self, text: str, ctx: Context) -> str:
        return CARD_NUMBER.sub("[card]", text)


@dataclass
class Invoice:
    customer: str
    amount_usd: float
    refunded: bool = False


async def sample_invoices() -> AsyncIterator[dict[int, Invoice]]:
    """A real agent would open its database pool here."""
    yield {501: Invoice(GUEST, 120.0), 502: Invoice("customer-2", 15.0)}


@tool(confirm=True, approver="backend")
async def refund(invoice_id: int, ctx: Context) -> str:
    """Refund an invoice in full. A supervisor has to approve."""
    invoice = ctx.state.get(invoice_id)
    if not invoice or invoice.customer != (ctx.user or GUEST):
        raise ToolError(f"This customer has no invoice {invoice_id}.")
    if invoice.refunded:
        raise ToolError(f"Invoice {invoice_id} has already been refunded.")
    invoice.refunded = True
    return f"Refunded ${invoice.amount_usd:.2f}."


billing = Agent(
    "billing",
    description="The billing specialist, who can refund an invoice. Give it the invoice's number.",
    system="You settle one billing request for a colleague. Report what you did in a sentence.",
    tools=[refund],
    lifespan=sample_invoices,
    public=False,  # Nobody gets to it past the copilot's hooks.
)


@tool(when=lambda ctx: ctx.claims.get("plan") == "gold")
async def request_callback(topic: str, ctx: Context) -> str:
    """Have an engineer call the customer."""
    await ctx.memory.append("/memories/callbacks.md", f"- {topic}\n")
    return "An engineer will call within the hour."


def instructions(ctx: Context) -> str:
    return (
        f"You support a customer on the {ctx.claims.get('plan', 'free')} plan. Leave refunds to billing. "
        "Keep in your memory what would help the next time. Be brief."
    )


copilot = Agent(
    "copilot",
    description="Supports the customers of a sample service.",
    system=instructions,
    tools=[request_callback, billing.as_tool()],
    hooks=[Redact()],
    memory=True,
    max_cost_usd=2,
)
