"""One module for each measure, with `async def measure(model, plan) -> Report`."""

DEFAULT = ("cpu", "first")
ALL = (*DEFAULT,)
