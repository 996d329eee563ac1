"""The steps of flows: each loads from the store, calls a pure function and saves."""
