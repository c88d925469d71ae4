"""nightbench.toml: one module for each section, and `loading` to read it."""
