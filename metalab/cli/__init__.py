"""The command line. Nothing slow is imported until the settings have been checked."""

import errno
import importlib
import logging
import os
import sys
import warnings

from datamodules.errors import UserError, on_one_screen

COMMANDS = ("train", "evaluate", "audit", "gather", "inspect", "study", "fit", "predict")


def main(command: str | None = None) -> None:
    sys.exit(execute([command, *sys.argv[1:]] if command else sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Run a command and give its exit code. A failure that the user can remedy is one message."""
    _quieten()
    try:
        return _dispatch(arguments)
    except UserError as error:
        message = str(error)
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 130
    except OSError as error:
        remedy = (
            "Free some space, or move output_dir or METALAB_CACHE."
            if error.errno == errno.ENOSPC
            else "Check the path and its permissions."
        )
        message = on_one_screen(f"{error}. {remedy}")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory", "bad_alloc")
        ):
            raise
        message = (
            "Out of memory. Lower the batch (pretrain.batch, episodic.batch), data.image_size, or the episode's size."
        )
    print(f"Error: {message}", file=sys.stderr)
    return 2


def _dispatch(arguments: list[str]) -> int:
    from metalab.cli import usage

    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage.overview(COMMANDS))
        return 0
    command, *overrides = arguments
    if command not in COMMANDS:
        raise UserError(f"There is no command {command!r}. {usage.nearest(command, COMMANDS)}")
    if {"-h", "--help"} & {*overrides}:
        print(usage.of(command))
        return 0

    from metalab.cli.sweep import jobs

    planned = jobs(command, overrides)
    module = importlib.import_module(f"metalab.cli.{command}")
    return max(module.run(config) or 0 for config in planned)


class _Notes(logging.Handler):
    """Each note once, from the first rank."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        first = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
        if first and (message := record.getMessage()) not in self.said:
            self.said.add(message)
            print(f"Note: {message}", file=sys.stderr)


def _quieten() -> None:
    """Libraries' advice is for their programmers; PYTHONWARNINGS=default brings the warnings back."""
    logging.getLogger("metalab").handlers = [_Notes()]
    logging.getLogger("metalab").propagate = False
    # A filter and not a level, because these libraries set their own levels when they are imported.
    for name in (
        "lightning.pytorch.utilities.rank_zero",
        "lightning.fabric.utilities.rank_zero",
        "lightning_utilities.core.rank_zero",
        "lightning.fabric.utilities.distributed",
        "lightning.pytorch.accelerators.cuda",
    ):
        logging.getLogger(name).filters = [lambda record: record.levelno >= logging.ERROR]
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
