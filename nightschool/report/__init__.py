"""The report: whether agents are getting better, and what needs a person."""
