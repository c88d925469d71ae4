"""Prefect flows. Each reads as a short recipe."""
