"""Planning over learned dynamics, and predicting the files that a change will touch."""
