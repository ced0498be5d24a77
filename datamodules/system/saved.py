"""Files that users keep, such as checkpoints: versioned, written atomically, read without running pickled code."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from datamodules.system.atomic import atomic_write
from datamodules.system.errors import UserError


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    files: tuple[str, ...]  # what it is called inside a folder, the preferred name first

    def locate(self, path: str | Path) -> Path:
        """The file itself, or the one in the folder."""
        path = Path(path).expanduser()
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a {self.name} file, or the folder that holds one.")
        if not path.is_dir():
            return path
        for name in self.files:
            if (path / name).is_file():
                return path / name
        raise UserError(
            f"{path} holds no {self.name} ({' or '.join(self.files)}). Give the output_dir that one was written to."
        )

    def is_at(self, path: str | Path) -> bool:
        """Whether it is one, or a folder with one. Only the start of a file is read."""
        if (path := Path(path)).is_dir():
            return any((path / name).is_file() for name in self.files)
        with path.open("rb") as file:  # the header is the first thing that is pickled
            return self.header["format"].encode() in file.read(1024)

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"metalab {self.name}", "version": self.version}

    def serialised(self, content: dict[str, Any]) -> io.BytesIO:
        torch.save(self.header | content, buffer := io.BytesIO())
        buffer.seek(0)
        return buffer

    def write(self, path: Path, content: dict[str, Any]) -> None:
        # torch.save reports a full disk as an assertion about positions, so it never touches the disk itself.
        with atomic_write(path) as file:
            file.write(self.serialised(content).getbuffer())

    def read(self, path: str | Path) -> dict[str, Any]:
        """The content, with its tensors on the CPU."""
        if (file := self.locate(path)).suffix.lower() == ".onnx":
            raise UserError(
                f"{file} is an exported identifier, which only predicts. Give the folder that it came from."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                damaged = archive.testzip()  # torch.load does not look at the checksums that torch.save wrote
            content = None if damaged else torch.load(file, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError):
            content = None
        if not isinstance(content, dict) or content.get("format") != self.header["format"]:
            raise UserError(f"{file} is not a MetaLab {self.name}, or it is damaged. Give one that MetaLab wrote.")
        if content["version"] > self.version:
            raise UserError(
                f"{file} has format version {content['version']}, and this MetaLab reads up to {self.version}. "
                "Upgrade MetaLab."
            )
        return content
