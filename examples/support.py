"""A shop's support agent, whose refunds need approval. Its orders and customers are made-up sample data.

regie dev examples/support.py
regie chat        # then: Refund order 1001
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from regie import Agent, Context, ToolError, tool

GUEST = "guest"
"""Stands in for the user when an API key names none, as in `regie chat`."""


@dataclass
class Order:
    customer: str
    item: str
    price_usd: float
    status: str = "delivered"


async def sample_orders() -> AsyncIterator[dict[int, Order]]:
    """A real agent would open its database pool here."""
    yield {
        1001: Order(GUEST, "Sample kettle", 39.0),
        1002: Order(GUEST, "Sample teapot", 24.5, "shipped"),
        2001: Order("customer-2", "Sample toaster", 59.0),
    }


def own_order(order_id: int, ctx: Context) -> Order:
    """The model chooses the id, so whose order it is has to be checked here."""
    order = ctx.state.get(order_id)
    if not order or order.customer != (ctx.user or GUEST):
        raise ToolError(f"This customer has no order {order_id}.")
    return order


@tool(idempotent=True, show_result=True)
async def track(order_id: int, ctx: Context) -> Order:
    """Where an order is, with its item and price."""
    return own_order(order_id, ctx)


@tool(confirm=True)
async def refund(order_id: int, ctx: Context) -> str:
    """Give a customer their money back, in full."""
    order = own_order(order_id, ctx)
    if order.status == "refunded":
        raise ToolError(f"Order {order_id} has already been refunded.")
    order.status = "refunded"
    return f"Refunded ${order.price_usd:.2f}."


support = Agent(
    "support",
    description="Tracks and refunds the orders of a sample shop.",
    system="You help the customers of a kitchen shop. Take every fact about an order from your tools. Be brief.",
    tools=[track, refund],
    context=lambda ctx: f"The customer is on the {ctx.claims.get('plan', 'free')} plan.",
    lifespan=sample_orders,
)
