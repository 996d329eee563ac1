"""The errors that Nightschool raises on purpose."""


class NightschoolError(Exception):
    """Something a person can put right. The message is one line: the thing, the cause and the next step."""


class StoreUnavailable(NightschoolError):
    """Postgres could not be reached or gave up on a transaction. Trying again may work."""


class Refusal(NightschoolError):
    """A guard stopped the agent. This does not count as a failure of the attempt or of a tool."""
