"""Step 2: align stains with each other, for the studies that need it.

    python 02_register.py runs/mine

Glomeruli are found on each slide by itself, so for that study there is nothing to do.
"""

from lib import cli
from lib.errors import InputError
from lib.run import Run


def main() -> None:
    run = Run(cli.parser_for(__doc__).parse_args().run)
    study = run.study()
    if moving := [entry.name for entry in run.entries() if entry.reference]:
        raise InputError(f"{', '.join(moving)} name a reference slide, but this version cannot register slides")
    print(f"the study {study.name} needs no registration: go on with 03_train.py")


if __name__ == "__main__":
    cli.run_step(main)
