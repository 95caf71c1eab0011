"""The error that users can put right themselves."""


class InputError(Exception):
    """Bad or missing input. The message is one line: what is wrong, where, and what to do."""
