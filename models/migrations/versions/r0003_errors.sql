-- An echo is an attempt's error that one of its tool calls has already reported, so it is not a second occurrence.
CREATE TABLE nightschool.failures (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    agent text NOT NULL,
    task text,
    turn uuid,
    tool text,
    error_type text,
    message text,
    at timestamptz NOT NULL,
    signature text COLLATE "C" NOT NULL,
    echo boolean NOT NULL DEFAULT false
);
-- The project is not first: for one that the statistics lack, the planner would take either index for any lookup.
CREATE INDEX failures_by_task ON nightschool.failures (task, project);
CREATE INDEX failures_by_signature ON nightschool.failures (signature, project, at);

-- A failure is queued in the transaction that stores it and taken in the one that counts it, so the order of commits
-- does not matter. The columns that mining counts by are copied, because looking them up took a third of its time.
CREATE TABLE nightschool.unmined_failures (
    project text NOT NULL,
    failure bigint NOT NULL,
    signature text COLLATE "C" NOT NULL,
    agent text NOT NULL,
    task text,
    at timestamptz NOT NULL,
    PRIMARY KEY (project, failure)
);

-- An operator's decision is kept on each signature, so that it outlives any regrouping. The pattern is null until mined.
CREATE TABLE nightschool.error_signatures (
    project text NOT NULL,
    id text COLLATE "C" NOT NULL,
    text text NOT NULL,
    category text NOT NULL,
    infrastructure boolean NOT NULL,
    pattern text COLLATE "C",
    count bigint NOT NULL DEFAULT 0,
    agents text[] NOT NULL DEFAULT '{}',
    first_at timestamptz,
    last_at timestamptz,
    status text NOT NULL DEFAULT 'open' CHECK (status IN ('open', 'resolved', 'regressed', 'ignored')),
    resolved_at timestamptz,
    alerted boolean NOT NULL DEFAULT false,
    PRIMARY KEY (project, id)
);
CREATE INDEX error_signatures_by_pattern ON nightschool.error_signatures (project, pattern);

-- A pattern's id is the least of its signatures' ids, so every id that it has ever had still leads to it.
CREATE TABLE nightschool.error_patterns (
    project text NOT NULL,
    id text COLLATE "C" NOT NULL,
    template text NOT NULL,
    tasks bigint NOT NULL DEFAULT 0,
    repeats bigint NOT NULL DEFAULT 0,
    spike jsonb,
    PRIMARY KEY (project, id)
);

CREATE TABLE nightschool.error_hours (
    project text NOT NULL,
    signature text COLLATE "C" NOT NULL,
    hour timestamptz NOT NULL,
    count bigint NOT NULL,
    PRIMARY KEY (project, signature, hour)
);

-- Tasks on which two agents met one pattern. The last three columns are set while it is a cross-agent failure.
-- `events` is how many turns and outcomes the task had when it was judged; null asks for a new judgement.
CREATE TABLE nightschool.shared_failures (
    project text NOT NULL,
    task text NOT NULL,
    events bigint,
    signature text COLLATE "C",
    agents text[],
    at timestamptz,
    PRIMARY KEY (project, task)
);

CREATE VIEW nightschool.cross_agent_failures AS
SELECT c.project, c.task, c.agents, c.at, s.pattern
FROM nightschool.shared_failures c
JOIN nightschool.error_signatures s ON (s.project, s.id) = (c.project, c.signature)
WHERE s.status IN ('open', 'regressed') AND c.at > coalesce(s.resolved_at, '-infinity');

CREATE VIEW nightschool.error_findings AS
SELECT *, CASE WHEN status IN ('resolved', 'ignored') THEN 'low'
               WHEN cross_agent_tasks > 0 THEN 'critical'
               WHEN status = 'regressed' OR spike IS NOT NULL OR tasks >= 10 THEN 'high'
               WHEN tasks >= 2 OR repeats > 0 THEN 'medium'
               ELSE 'low' END AS urgency
FROM (
    SELECT p.*, head.category, head.infrastructure, parts.*, coalesce(crossed.tasks, 0) AS cross_agent_tasks
    FROM nightschool.error_patterns p
    JOIN nightschool.error_signatures head USING (project, id)
    LEFT JOIN (SELECT project, pattern AS id, count(*) AS tasks FROM nightschool.cross_agent_failures GROUP BY 1, 2)
        crossed USING (project, id),
    LATERAL (
        SELECT sum(count)::bigint AS count, min(first_at) AS first_at, max(last_at) AS last_at,
               CASE WHEN bool_or(status = 'regressed') THEN 'regressed'
                    WHEN min(status) = max(status) THEN min(status)
                    ELSE 'open' END AS status
        FROM nightschool.error_signatures s WHERE (s.project, s.pattern) = (p.project, p.id)
    ) parts
) patterns;

-- All that an agent may call ----------------------------------------------------------------------------------------

CREATE FUNCTION nightschool.ingest_failure(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    -- ON CONFLICT alone would wait for a mining run that has updated the row. The order prevents deadlocks.
    INSERT INTO nightschool.error_signatures (project, id, text, category, infrastructure)
    SELECT $1, e.*
    FROM (SELECT DISTINCT * FROM jsonb_to_recordset($2)
              AS e (signature text, signature_text text, category text, infrastructure boolean)) e
    WHERE (SELECT true FROM nightschool.error_signatures s WHERE (s.project, s.id) = ($1, e.signature)) IS NULL
    ORDER BY signature
    ON CONFLICT DO NOTHING;

    WITH stored AS (
        INSERT INTO nightschool.failures (project, agent, task, turn, tool, error_type, message, at, signature, echo)
        SELECT $1, agent, task, turn, tool, error_type, message, nightschool.event_time(at), signature, echo IS TRUE
        FROM jsonb_to_recordset($2) AS e (
            agent text, task text, turn uuid, tool text, error_type text, message text, at bigint, signature text,
            echo boolean
        )
        RETURNING id, signature, agent, task, at, echo
    )
    INSERT INTO nightschool.unmined_failures SELECT $1, id, signature, agent, task, at FROM stored WHERE NOT echo
$$;

-- A task's attempts, each with its error: the one that it ended with, or else that of its last failed tool call.
CREATE FUNCTION nightschool.task_attempts(project text, task text) RETURNS TABLE (
    turns uuid[], success boolean, approach text, agent text, at timestamptz, error_type text, message text,
    signature text, pattern text, category text, infrastructure boolean, failed_at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT t.turns, a.success, a.approach, a.agent, a.started_at, f.error_type, f.message,
           f.signature, s.pattern, s.category, s.infrastructure, f.at
    FROM nightschool.attempts a
    JOIN (SELECT attempt, array_agg(id ORDER BY at) AS turns FROM nightschool.numbered_turns t
          WHERE t.project = $1 AND t.task = $2 GROUP BY attempt) t USING (attempt)
    LEFT JOIN LATERAL (
        SELECT * FROM nightschool.failures f WHERE f.project = $1 AND f.task = $2 AND f.turn = ANY(t.turns)
        ORDER BY f.tool IS NULL DESC, f.at DESC LIMIT 1
    ) f ON true
    LEFT JOIN LATERAL (SELECT * FROM nightschool.error_signatures s WHERE s.project = $1 AND s.id = f.signature LIMIT 1)
        s ON true
    WHERE a.project = $1 AND a.task = $2
$$;
