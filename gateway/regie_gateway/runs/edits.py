"""Checks the arguments that an approver puts in the place of the model's."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from regie.live.records import HeldCall
from regie.wire import jsontext
from regie_gateway.http.problems import Problem

MAX_EDITS_BYTES = 64 * 1024
"""Of all the edits in one answer."""


def check_edit(call: HeldCall, input: dict[str, Any]) -> None:
    """Refuse what the tool's schema rules out. The worker checks the rest, and asks again if that fails."""
    if call.schema_json is None:
        raise Problem("invalid_request", f"The input of the call {call.id} cannot be edited.")
    validator = Draft202012Validator(jsontext.loads(call.schema_json), registry=Registry())
    with suppress(re.error, Unresolvable, RecursionError):
        faults = [f"input{one.json_path[1:]}: {one.message}"[:300] for one in islice(validator.iter_errors(input), 5)]
        if faults:
            raise Problem("invalid_request", f"The input for {call.tool} is not valid. {'; '.join(faults)}.")
