"""Pure functions on numpy and text. No I/O and no Prefect."""
