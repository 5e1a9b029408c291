"""Benchmarks of jgen beside its peers. README.md says how to run them and how to add one."""
