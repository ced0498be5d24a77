"""The command line. Nothing slow is imported until the settings have been checked."""

import errno
import io
import logging
import os
import sys
import warnings

from datamodules.system.errors import Interrupted, UserError, on_one_screen
from metalab.cli import usage
from metalab.settings.configs import nearest

COMMANDS = ("train", "evaluate", "audit", "gather", "inspect", "study", "fit", "predict", "export")


def main(command: str | None = None) -> None:
    sys.exit(execute([command, *sys.argv[1:]] if command else sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Run a command and give its exit code. A failure that the user can remedy is one message."""
    _quieten()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the letters of a name
    try:
        return _dispatch(arguments)
    except UserError as error:
        message = str(error)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return stop.exit_code
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 130
    except OSError as error:
        remedy = (
            "Free some space, or choose another output_dir."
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
            "Out of memory. A training run goes on in the same output_dir with resume=true and a lower pretrain.batch "
            "or episodic.batch. Otherwise lower data.image_size or the episode's size."
        )
    print(f"Error: {message}", file=sys.stderr)
    return 2


def _dispatch(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage.overview(COMMANDS))
        return 0
    command, *overrides = arguments
    if command not in COMMANDS:
        raise UserError(f"There is no command {command!r}. {nearest(command, COMMANDS)}")
    if {"-h", "--help"} & {*overrides}:
        print(usage.of(command))
        return 0

    from metalab.cli import commands
    from metalab.cli.arguments import jobs

    failures = [getattr(commands, command)(job) for job in jobs(command, overrides)]
    return int(any(failures))


class _Terminal(logging.Handler):
    """Results on standard output and each note once on standard error, from the first rank."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")):
            return
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)
        elif (message := record.getMessage()) not in self.said:
            self.said.add(message)
            print(f"Note: {message}", file=sys.stderr)


def _quieten() -> None:
    """Libraries' advice is for their programmers; PYTHONWARNINGS=default brings the warnings back."""
    logging.getLogger("metalab").handlers = [_Terminal()]
    logging.getLogger("metalab").setLevel(logging.INFO)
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
