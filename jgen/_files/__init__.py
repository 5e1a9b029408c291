"""Model files: one safetensors file with a JSON header. `docs/file-format.md` defines the format."""

from jgen._files.file import load, read, save

__all__ = ["load", "read", "save"]
