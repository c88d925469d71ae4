"""Prefect tasks: thin wrappers that add retries, tags and artifacts."""
