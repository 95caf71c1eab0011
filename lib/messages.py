"""Telling the user things, from whichever thread or machine does the work."""

import os
import re
from contextvars import ContextVar
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]  # it holds the scripts, lib and data
SCRIPTS = {
    "prepare": "01_prepare_data.py",
    "register": "02_register.py",
    "train": "03_train.py",
    "detect": "04_detect.py",
    "evaluate": "05_evaluate.py",
    "applications": "06_applications.py",
    "experiment": "experiment.py",
}
AS_COMMAND = "HISTOSCOUT_COMMAND"  # in the environment, if the step was started as `histoscout STEP`

held_notes: ContextVar[list[str] | None] = ContextVar("held_notes", default=None)


def say(text: str) -> None:
    """Print, unless a slide is being worked on: its notes are held, and come out with its summary."""
    if (notes := held_notes.get()) is None:
        print(in_users_words(text), flush=True)
    else:
        notes.append(text)


def in_users_words(text: str) -> str:
    """Users of the installed command have no scripts to run."""
    for step, script in SCRIPTS.items() if AS_COMMAND in os.environ else ():
        text = re.sub(rf"(python )?{re.escape(script)}", f"histoscout {step}", text)
    return text
