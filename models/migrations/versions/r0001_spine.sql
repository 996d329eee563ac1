-- Events ------------------------------------------------------------------------------------------------------------

CREATE TABLE nightschool.agents (
    project text NOT NULL,
    agent text NOT NULL,
    seen bigint NOT NULL DEFAULT 0,
    imported_goal jsonb,
    PRIMARY KEY (project, agent)
);

-- The key is the only index, because each further one slows shipping. Bytewise collation halves its cost.
CREATE TABLE nightschool.transitions (
    at timestamptz NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000),
    ok boolean NOT NULL,
    project text COLLATE "C" NOT NULL,
    agent text COLLATE "C" NOT NULL,
    task text,
    action text NOT NULL,
    previous text,
    states bytea NOT NULL CHECK (length(states) = 128),
    PRIMARY KEY (project, agent, at, id)
);

CREATE TABLE nightschool.turns (
    project text NOT NULL,
    id uuid NOT NULL,
    task text NOT NULL,
    agent text NOT NULL,
    task_type text,
    approach text,
    resume boolean NOT NULL,
    at timestamptz NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project, id)
);
CREATE INDEX turns_by_task ON nightschool.turns (project, task, at);

-- The odds are null when a turn only kept the route of the attempt that it resumed.
CREATE TABLE nightschool.routes (
    project text NOT NULL,
    turn uuid NOT NULL,
    agent text NOT NULL,
    candidates text[],
    probabilities double precision[] CHECK (cardinality(probabilities) = cardinality(candidates)),
    PRIMARY KEY (project, turn)
);

-- No foreign key to turns: an outcome may arrive before its task.
CREATE TABLE nightschool.outcomes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    task text NOT NULL,
    turn uuid,
    at timestamptz NOT NULL,
    success boolean,
    quality double precision,
    expectation_match double precision,
    used text[] NOT NULL
);
CREATE INDEX outcomes_by_task ON nightschool.outcomes (project, task, at);

CREATE TABLE nightschool.spool_marks (
    project text NOT NULL,
    segment text NOT NULL,
    shipped bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (project, segment)
);

CREATE TABLE nightschool.set_aside (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    reason text NOT NULL,
    frame bytea NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE nightschool.recorders (
    project text NOT NULL,
    id uuid NOT NULL,
    process text NOT NULL,
    backlog bigint NOT NULL,
    dropped jsonb NOT NULL,
    dropped_at timestamptz,
    advice jsonb NOT NULL,
    at timestamptz NOT NULL,
    PRIMARY KEY (project, id)
);

CREATE TABLE nightschool.imports (
    project text NOT NULL,
    agent text NOT NULL,
    digest uuid NOT NULL,
    was_reset boolean NOT NULL DEFAULT false,
    PRIMARY KEY (project, agent, digest)
);

-- A turn begins a new attempt unless it resumes one that no earlier turn has finished.
-- A routed turn belongs to the agent that it was routed to.
CREATE VIEW nightschool.numbered_turns AS
SELECT project, id, task,
       coalesce((SELECT agent FROM nightschool.routes r WHERE (r.project, r.turn) = (t.project, t.id)), agent) AS agent,
       task_type, approach, at,
       -- OFFSET keeps this a look-up for each turn that resumes, where the planner might hash every outcome.
       count(*) FILTER (WHERE NOT resume OR before IS NULL OR EXISTS (
           SELECT FROM nightschool.outcomes o WHERE (o.project, o.task, o.turn) = (t.project, t.task, before) OFFSET 0
       )) OVER (PARTITION BY project, task ORDER BY at, id) AS attempt
FROM (SELECT *, lag(id) OVER (PARTITION BY project, task ORDER BY at, id) AS before FROM nightschool.turns) t;

-- Each attempt with the outcome that stands. An outcome with no turn belongs to the attempt that was under way at its
-- time, or else the first. One whose task has not arrived shows as attempt 1 with no agent.
CREATE VIEW nightschool.attempts AS
WITH entries AS (
    SELECT project, task, id AS turn, attempt, agent, task_type, approach, at,
           NULL::bigint AS outcome, NULL::boolean AS success, NULL::float8 AS quality, NULL::float8 AS expectation_match
    FROM nightschool.numbered_turns
    UNION ALL
    SELECT project, task, turn, NULL, NULL, NULL, NULL, at, id, success, quality, expectation_match
    FROM nightschool.outcomes
), placed AS (
    SELECT *, coalesce(max(attempt) OVER (PARTITION BY project, task, turn),
                       max(attempt) OVER (PARTITION BY project, task ORDER BY at), 1) AS number
    FROM entries
)
SELECT project, task, number AS attempt,
       (array_agg(agent ORDER BY at) FILTER (WHERE agent IS NOT NULL))[1] AS agent,
       (array_agg(task_type ORDER BY at) FILTER (WHERE task_type IS NOT NULL))[1] AS task_type,
       (array_agg(approach ORDER BY at) FILTER (WHERE approach IS NOT NULL))[1] AS approach,
       count(*) FILTER (WHERE outcome IS NULL) AS turns,
       min(at) FILTER (WHERE outcome IS NULL) AS started_at,
       (array_agg(success ORDER BY at DESC, outcome DESC) FILTER (WHERE success IS NOT NULL))[1] AS success,
       (array_agg(quality ORDER BY at DESC, outcome DESC) FILTER (WHERE outcome IS NOT NULL))[1] AS quality,
       (array_agg(expectation_match ORDER BY at DESC, outcome DESC) FILTER (WHERE outcome IS NOT NULL))[1]
           AS expectation_match,
       max(at) FILTER (WHERE outcome IS NOT NULL) AS outcome_at
FROM placed
GROUP BY project, task, number;

-- Advice ------------------------------------------------------------------------------------------------------------

CREATE TABLE nightschool.advice (
    project text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    version integer NOT NULL,
    tag uuid NOT NULL DEFAULT gen_random_uuid(),
    body json NOT NULL,
    evidence jsonb NOT NULL,
    run uuid,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project, kind, name, version),
    -- A retried task finds what its run has already published.
    CONSTRAINT advice_once_per_run UNIQUE (project, kind, name, run)
);

CREATE FUNCTION nightschool.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The one exception takes names out. This guards against mistakes; an agent's login can update no table at all.
    IF current_setting('nightschool.forgetting', true) = 'on' THEN
        RETURN NEW;
    END IF;
    RAISE EXCEPTION 'rows of % cannot be changed; add a new one', TG_TABLE_NAME;
END $$;
CREATE TRIGGER immutable BEFORE UPDATE ON nightschool.advice FOR EACH ROW EXECUTE FUNCTION nightschool.refuse_change();

-- The version that agents get. It is null after the first version has been rolled back.
CREATE TABLE nightschool.serving (
    project text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    version integer,
    held boolean NOT NULL DEFAULT false,
    PRIMARY KEY (project, kind, name),
    FOREIGN KEY (project, kind, name, version) REFERENCES nightschool.advice
);

CREATE TABLE nightschool.freezes (
    project text PRIMARY KEY,
    actor text NOT NULL,
    reason text NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

-- Operations --------------------------------------------------------------------------------------------------------

CREATE TABLE nightschool.audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    detail jsonb NOT NULL,
    run uuid UNIQUE,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE nightschool.settings (
    source text PRIMARY KEY,
    body jsonb NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE nightschool.last_runs (
    flow text PRIMARY KEY,
    run uuid NOT NULL,
    error text,
    at timestamptz NOT NULL DEFAULT now()
);

-- All that an agent may call ----------------------------------------------------------------------------------------

-- Null, which no event's row takes, for a time so far off that reading it back would fail in Python.
CREATE FUNCTION nightschool.event_time(microseconds bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN CASE WHEN abs(microseconds) < 6e16::bigint THEN to_timestamp(microseconds::float8 / 1e6::float8) END;

-- The count moves in the same transaction as the rows, so it is a safe mark of progress, as a rising id is not.
-- Columns of separated text load a third faster than JSON. An empty field, or a missing last one, reads as null.
CREATE FUNCTION nightschool.ingest_transitions(project text, columns text[], states bytea) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.transitions (project, at, ok, agent, task, action, previous, states)
    SELECT $1, nightschool.event_time(at::bigint), ok = '1', coalesce(agent, ''), task, action, previous,
           substring($3 FROM first_byte FOR 128)
    FROM (SELECT generate_series(1, length($3), 128) AS first_byte,
                 unnest(string_to_array($2[1], chr(31))) AS at, unnest(string_to_array($2[2], chr(31))) AS ok,
                 unnest(string_to_array($2[3], chr(31))) AS agent, unnest(string_to_array($2[4], chr(31), '')) AS task,
                 unnest(string_to_array($2[5], chr(31))) AS action,
                 unnest(string_to_array($2[6], chr(31), '')) AS previous) batch;

    INSERT INTO nightschool.agents AS a (project, agent, seen)
    SELECT $1, coalesce(agent, ''), count(*)
    FROM (SELECT generate_series(1, length($3), 128), unnest(string_to_array($2[3], chr(31))) AS agent) batch
    GROUP BY 2 ORDER BY 2
    ON CONFLICT (project, agent) DO UPDATE SET seen = a.seen + excluded.seen
$$;

CREATE FUNCTION nightschool.ingest_turn(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.turns (project, id, task, agent, task_type, approach, resume, at)
    SELECT $1, id, task, agent, task_type, approach, resume, nightschool.event_time(at)
    FROM jsonb_to_recordset($2) AS e (id uuid, task text, agent text, task_type text, approach text, resume boolean, at bigint)
$$;

CREATE FUNCTION nightschool.ingest_outcome(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.outcomes (project, task, turn, at, success, quality, expectation_match, used)
    SELECT $1, task, turn, nightschool.event_time(at), success, quality, expectation_match, coalesce(used, '{}')
    FROM jsonb_to_recordset($2)
        AS e (task text, turn uuid, at bigint, success boolean, quality float8, expectation_match float8, used text[])
$$;

CREATE FUNCTION nightschool.ingest_report(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.recorders AS r (project, id, process, backlog, dropped, dropped_at, advice, at)
    SELECT DISTINCT ON (id) $1, id, process, backlog, dropped, nightschool.event_time(dropped_at), advice,
           nightschool.event_time(at)
    FROM jsonb_to_recordset($2)
        AS e (id uuid, process text, backlog bigint, dropped jsonb, dropped_at bigint, advice jsonb, at bigint)
    ORDER BY id, at DESC
    ON CONFLICT (project, id) DO UPDATE
    SET (backlog, dropped, dropped_at, advice, at)
        = (excluded.backlog, excluded.dropped, excluded.dropped_at, excluded.advice, excluded.at)
    WHERE excluded.at >= r.at
$$;

-- Hands each kind of event to ingest_<kind>. A kind that this schema lacks fails the batch, which stays in the spool.
-- An agent can send any kind, with any content: such a function must touch only the rows of the project that it is given.
CREATE FUNCTION nightschool.ingest_events(project text, events jsonb, columns text[], states bytea)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    kind text;
BEGIN
    FOR kind IN SELECT jsonb_object_keys(events - 'spend') LOOP
        EXECUTE format('SELECT nightschool.%I($1, $2)', 'ingest_' || kind) USING project, events -> kind;
    END LOOP;
    PERFORM nightschool.ingest_transitions(project, columns, states);
    -- Last, because every reservation waits from here until the commit.
    IF events ? 'spend' THEN
        PERFORM nightschool.ingest_spend(project, events -> 'spend');
    END IF;
END $$;

-- Where the marks of a project that has been forgotten are kept, so that what was erased is not shipped again.
CREATE FUNCTION nightschool.forgotten_marks(project text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'forgotten-' || md5(project);

-- Takes the part of a spool segment from start to stop if the segment's mark is at start, and returns the mark.
CREATE FUNCTION nightschool.ingest(
    project text, segment text, start bigint, stop bigint, events jsonb, columns text[], states bytea,
    unusable bytea[], reason text, OUT taken boolean, OUT mark bigint
) LANGUAGE plpgsql AS $$
BEGIN
    IF stop < start THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the mark of a spool segment cannot move back';
    END IF;
    INSERT INTO nightschool.spool_marks AS m VALUES (ingest.project, ingest.segment, coalesce((
        SELECT f.shipped FROM nightschool.spool_marks f
        WHERE (f.project, f.segment) = (nightschool.forgotten_marks(ingest.project), ingest.segment)), 0))
    ON CONFLICT ON CONSTRAINT spool_marks_pkey DO UPDATE SET shipped = m.shipped
    RETURNING m.shipped INTO mark;
    taken := mark = start;
    IF taken THEN
        PERFORM nightschool.ingest_events(ingest.project, events, columns, states);
        mark := stop;
        INSERT INTO nightschool.set_aside (project, reason, frame) SELECT ingest.project, ingest.reason, unnest(unusable);
        UPDATE nightschool.spool_marks m SET shipped = stop
        WHERE (m.project, m.segment) = (ingest.project, ingest.segment);
    END IF;
END $$;
