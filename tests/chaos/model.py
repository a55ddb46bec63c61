"""What the scripted model says. No two replies share a word, so text that is doubled, lost or spliced shows."""

import itertools
import json
import random
from collections import Counter, defaultdict

from regie.testing import Call, Refuse, Say, Think

TOOLS = ("look_up", "draw", "charge", "delete")


def question(name, rng, habit="stays", *, tools=True, delegates=False):
    """It tells the model which tools to call in each turn before its last, and how many calls to turn away."""
    turns = [rng.choices(TOOLS, (2, 1, 3, 2), k=rng.randint(1, 2)) for _ in range(rng.choice((0, 1, 1, 2)))]
    if delegates:
        turns.insert(0, ["deputy"] * rng.randint(2, 3) + rng.choices(TOOLS, k=rng.randint(0, 1)))
    if habit in ("is supervised", "approves and leaves"):
        turns.insert(0, ["delete"])
    if habit == "poisons":
        turns = [["poison"]]
    return json.dumps({"name": name, "turns": turns if tools else [], "429s": 6 if habit == "is rate-limited" else 0})


class Model:
    def __init__(self, seed):
        self.said = defaultdict(list)
        """The text of each reply, by question and turn."""
        self._seed, self._numbers = seed, itertools.count()
        self.calls, self._questions = Counter(), {}

    def __call__(self, request):
        asked = request.prompt.splitlines()[-1]
        self.calls[asked] += 1
        if self.calls[asked] <= json.loads(asked)["429s"]:
            return Refuse(429, "rate_limit_error", headers={"retry-after-ms": "500"})
        since = itertools.takewhile(
            lambda message: not any(block.get("text") == asked for block in message["content"]),
            reversed(request.messages),
        )
        turn, number = sum(message["role"] == "assistant" for message in since), next(self._numbers)
        rng = random.Random(f"{self._seed} {asked} {turn}")
        words = [f"{number}.{place} " for place in range(rng.randint(2, 10))]
        self.said[asked, turn].append("".join(words))
        self._questions[str(number)] = asked
        tools = [*json.loads(asked)["turns"], []][turn]
        calls = [_call(name, f"{name}-{number}-{n}", rng) for n, name in enumerate(tools)]
        return [Think("Hm."), Say(words, pace=0.04), *calls]

    def question_behind(self, text):
        """What the model was asked when it began that text, if it did."""
        return self._questions.get(text.partition(".")[0])

    def answered(self, asked, text, *, to_the_end=True):
        """Whether the text is one whole reply for each turn, or for each of the first few, and nothing else."""
        for turn in range(len(json.loads(asked)["turns"]) + 1):
            if not (reply := next(filter(text.startswith, self.said[asked, turn]), None)):
                return not text and not to_the_end
            text = text.removeprefix(reply)
        return not text


def _call(tool, label, rng):
    if tool == "deputy":
        return Call(tool, input=question(label, rng))
    return Call(tool, label=label, seconds=rng.random() / 4)
