"""Pages that are single files and work offline. They share base.html.jinja and parts.html.jinja."""

import base64
import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from datamodules.system.atomic import write_text


def write_page(file: Path, template: str, /, **values: Any) -> None:
    environment = Environment(loader=PackageLoader(__name__, ""), autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = as_base64
    environment.tests["defined_number"] = math.isfinite
    write_text(file, environment.get_template(f"{template}.html.jinja").render(values))


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
