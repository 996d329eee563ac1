-- The values of a transition's extra dimensions, by name: {"valence": [before, after]}. Null costs nothing.
ALTER TABLE nightschool.transitions ADD COLUMN extras jsonb;

-- What each agent last chose where it lives. It is kept through a reset, because a running agent says it only once.
CREATE TABLE nightschool.declarations (
    project text NOT NULL,
    agent text NOT NULL,
    backend text,
    extras text[] NOT NULL,
    custom text,
    trouble text,
    at timestamptz NOT NULL,
    PRIMARY KEY (project, agent)
);

CREATE FUNCTION nightschool.ingest_declaration(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.declarations AS d (project, agent, backend, extras, custom, trouble, at)
    SELECT DISTINCT ON (agent) $1, agent, backend, extras, custom, trouble, nightschool.event_time(at)
    FROM jsonb_to_recordset($2) AS e (agent text, backend text, extras text[], custom text, trouble text, at bigint)
    ORDER BY agent, at DESC
    ON CONFLICT (project, agent) DO UPDATE
    SET (backend, extras, custom, trouble, at)
        = (excluded.backend, excluded.extras, excluded.custom, excluded.trouble, excluded.at)
    WHERE excluded.at >= d.at;

    -- An agent that has chosen something is listed, and joins its fleet, before its first transition.
    INSERT INTO nightschool.agents (project, agent)
    SELECT DISTINCT $1, agent FROM jsonb_to_recordset($2) AS e (agent text, backend text, custom text, trouble text)
    WHERE coalesce(backend, custom, trouble) IS NOT NULL ORDER BY 2
    ON CONFLICT DO NOTHING
$$;

CREATE FUNCTION nightschool.ingest_wide_transition(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    WITH added AS (
        INSERT INTO nightschool.transitions (project, at, ok, agent, task, action, previous, states, extras)
        SELECT $1, nightschool.event_time(at), ok, agent, task, action, previous, decode(states, 'hex'), extras
        FROM jsonb_to_recordset($2)
            AS e (at bigint, ok boolean, agent text, task text, action text, previous text, states text, extras jsonb)
        RETURNING agent
    )
    INSERT INTO nightschool.agents AS a (project, agent, seen)
    SELECT $1, agent, count(*) FROM added GROUP BY 2 ORDER BY 2
    ON CONFLICT (project, agent) DO UPDATE SET seen = a.seen + excluded.seen
$$;
