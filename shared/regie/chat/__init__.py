"""The terminal client behind `regie chat`."""
