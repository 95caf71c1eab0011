"""The error that users can put right themselves."""

import importlib.util


class InputError(Exception):
    """Bad or missing input. The message is one line: what is wrong, where, and what to do."""


def need_extra(extra: str, module: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(
            f"{purpose} needs the extra '{extra}': install histoscout again as in pip install '.[{extra}]'"
        )
