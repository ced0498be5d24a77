"""Help texts, which are the commands' own config files."""

import re
import textwrap
from collections.abc import Iterable

from metalab.settings.configs import config_text, groups, options

_DEFAULTS = re.compile(r"^defaults:\n(?:  - .*\n)+\n", re.MULTILINE)


def overview(commands: Iterable[str]) -> str:
    lines = (f"  {command:9} {config_text(command).splitlines()[0].removeprefix('# ')}" for command in commands)
    return "\n".join(
        ["Usage: metalab COMMAND [key=value ...]", "", *lines, "", "metalab COMMAND --help lists its settings."]
    )


def of(command: str) -> str:
    introduction, settings = _DEFAULTS.sub("", config_text(command)).split("\n\n", 1)
    parts = [
        re.sub(r"^# ?", "", introduction, flags=re.MULTILINE),
        "Settings, given as key=value or section.key=value:",
        settings.strip(),
    ]
    for group, default in groups(command).items():
        choices = textwrap.fill(f"{group}={' | '.join(options(group))}", 110, subsequent_indent="  ")
        chosen = f"{group}:\n{textwrap.indent(config_text(f'{group}/{default}'), '  ')}" if default != "null" else ""
        parts.append(f"{choices if len(options(group)) > 1 else ''}\n{chosen}".strip())
    return "\n\n".join(
        [*parts, "--multirun runs each value of key=a,b. --config-dir DIR adds config files of your own."]
    )
