"""Prefect flows: the order of steps, their parameters and their artifacts."""
