"""The query that tells routing which failures were an outage's."""

from nightschool.models.store import Store


def unreachable(store: Store, project: str) -> set[tuple[str, str]]:
    """Each task and agent of an attempt that ended with an infrastructure error of its own, and not a tool's."""
    rows = store.execute(
        """SELECT task, agent FROM nightschool.failures
           WHERE project = %(project)s AND tool IS NULL AND NOT echo AND signature = ANY(ARRAY(
               SELECT id FROM nightschool.error_signatures WHERE project = %(project)s AND infrastructure))""",
        {"project": project},
    )
    return {(task, agent) for task, agent in rows}
