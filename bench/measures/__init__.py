"""One module for each measure, with `async def measure(model, plan) -> Report`."""

SETS = {
    "core": ("cpu", "held", "first", "history", "slow", "hangup", "burst"),
    "wide": ("protocols", "sizes", "viewers", "upload", "operators", "commands"),
    "harm": ("neighbours", "scripts", "poison"),
    "scale": ("workers", "costs"),
}
ALL = (*(name for names in SETS.values() for name in names), "batch", "soak")
