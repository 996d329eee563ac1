"""The scenes of `nightschool demo`. Each has a part before the cycle, and a part after it."""
