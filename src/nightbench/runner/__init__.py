"""Environments, process supervision and device locks."""
