"""Régie's agents file."""

from bench.servers.brief import SYSTEM, look_up
from regie import Agent, tool

shop = Agent("shop", system=SYSTEM, tools=[tool(look_up)], max_turns=120)
