"""The one owner of compiled programs: it compiles them, keeps them on disk, and frees those that go unused."""

from jgen._programs.program import forget_programs, meanwhile, on_one_core, prepare, program

__all__ = ["forget_programs", "meanwhile", "on_one_core", "prepare", "program"]
