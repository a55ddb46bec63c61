"""An agent's memory: the files as a run reaches them, and the commands that the model has for them."""
