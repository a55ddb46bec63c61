"""The gateway: authenticates, admits runs, and relays their events. It keeps no state of its own."""
