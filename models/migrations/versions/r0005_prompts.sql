-- Versions are numbered for each name. A lineage is known by the number of the default that began it.
CREATE TABLE nightschool.prompt_versions (
    project text NOT NULL,
    name text NOT NULL,
    version integer NOT NULL,
    lineage integer NOT NULL,
    parent integer,
    source text NOT NULL,
    author text,
    text text NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project, name, version)
);
CREATE TRIGGER immutable BEFORE UPDATE ON nightschool.prompt_versions
FOR EACH ROW EXECUTE FUNCTION nightschool.refuse_change();

-- Each default has a control of its own, so old and new code can run side by side.
CREATE TABLE nightschool.prompt_lineages (
    project text NOT NULL,
    name text NOT NULL,
    lineage integer NOT NULL,
    digest text NOT NULL,
    control integer NOT NULL,
    pinned boolean NOT NULL DEFAULT false,
    evolve boolean NOT NULL,
    require_approval boolean NOT NULL,
    declared_at timestamptz NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project, name, lineage),
    CONSTRAINT one_lineage_per_default UNIQUE (project, name, digest),
    FOREIGN KEY (project, name, control) REFERENCES nightschool.prompt_versions
);

CREATE TABLE nightschool.prompt_overflows (
    project text NOT NULL,
    name text NOT NULL,
    at timestamptz NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE nightschool.prompt_trials (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    name text NOT NULL,
    lineage integer NOT NULL,
    control integer NOT NULL,
    variant integer NOT NULL,
    state text NOT NULL CHECK (state IN ('awaiting_approval', 'queued', 'running', 'promoted', 'harmful',
        'no_difference', 'invalid', 'rejected', 'cancelled', 'rolled_back', 'released')),
    reason text NOT NULL,
    metric text CHECK (metric IN ('success', 'quality')),
    salt uuid NOT NULL DEFAULT gen_random_uuid(),
    approved_by text,
    evidence jsonb,
    run uuid,
    started_at timestamptz,
    ended_at timestamptz,
    FOREIGN KEY (project, name, lineage) REFERENCES nightschool.prompt_lineages,
    FOREIGN KEY (project, name, variant) REFERENCES nightschool.prompt_versions
);
CREATE INDEX prompt_trials_by_name ON nightschool.prompt_trials (project, name);
CREATE UNIQUE INDEX one_running_trial ON nightschool.prompt_trials (project, name, lineage) WHERE state = 'running';

-- What each task was really served. Rows are only added, so that recorders never wait for each other.
CREATE TABLE nightschool.prompt_uses (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    name text NOT NULL,
    digest text NOT NULL,
    task text NOT NULL,
    trial bigint,
    in_variant boolean NOT NULL,
    at timestamptz NOT NULL
);
CREATE INDEX prompt_uses_by_time ON nightschool.prompt_uses (project, name, digest, at);
CREATE INDEX prompt_uses_by_task ON nightschool.prompt_uses (project, task);

-- A task whose outcome window has passed, frozen with the score that it had then.
CREATE TABLE nightschool.prompt_samples (
    project text NOT NULL,
    trial bigint NOT NULL REFERENCES nightschool.prompt_trials,
    task text NOT NULL,
    position integer NOT NULL,
    arm text NOT NULL CHECK (arm IN ('control', 'variant', 'mixed', 'fallback')),
    score double precision,
    PRIMARY KEY (trial, task)
);
CREATE TRIGGER immutable BEFORE UPDATE ON nightschool.prompt_samples
FOR EACH ROW EXECUTE FUNCTION nightschool.refuse_change();

-- All that an agent may call ----------------------------------------------------------------------------------------

CREATE FUNCTION nightschool.ingest_prompt_use(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.prompt_uses (project, name, digest, task, trial, in_variant, at)
    SELECT $1, name, digest, task, trial, in_variant, nightschool.event_time(min(at))
    FROM jsonb_to_recordset($2) AS e (name text, digest text, task text, trial bigint, in_variant boolean, at bigint)
    GROUP BY name, digest, task, trial, in_variant
$$;

CREATE FUNCTION nightschool.ingest_prompt_overflow(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.prompt_overflows AS o (project, name, at)
    SELECT $1, name, nightschool.event_time(max(at)) FROM jsonb_to_recordset($2) AS e (name text, at bigint)
    GROUP BY name ORDER BY name
    ON CONFLICT (project, name) DO UPDATE SET at = greatest(o.at, excluded.at)
$$;

-- The flags of the process that started last stand, so an old one that registers again does not undo a deploy.
CREATE FUNCTION nightschool.ingest_prompt_default(project text, events jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    e record;
    number integer;
BEGIN
    -- The lock of the project's prompt advice, under which versions are numbered.
    PERFORM pg_advisory_xact_lock(hashtextextended(ARRAY['nightschool', 'advice', $1, 'prompts', 'all']::text, 0));
    FOR e IN SELECT * FROM jsonb_to_recordset(events)
        AS d (name text, digest text, text text, evolve boolean, require_approval boolean, at bigint) ORDER BY at
    LOOP
        IF EXISTS (SELECT FROM nightschool.prompt_lineages l WHERE (l.project, l.name, l.digest) = ($1, e.name, e.digest)) THEN
            UPDATE nightschool.prompt_lineages l
            SET (evolve, require_approval, declared_at) = (e.evolve, e.require_approval, nightschool.event_time(e.at))
            WHERE (l.project, l.name, l.digest) = ($1, e.name, e.digest) AND l.declared_at < nightschool.event_time(e.at);
        ELSIF (SELECT count(*) >= 20 FROM nightschool.prompt_lineages l
               WHERE (l.project, l.name) = ($1, e.name) AND l.at > now() - interval '1 day') THEN
            PERFORM nightschool.ingest_prompt_overflow($1, jsonb_build_array(jsonb_build_object('name', e.name, 'at', e.at)));
        ELSE
            SELECT coalesce(max(v.version), 0) + 1 INTO number
            FROM nightschool.prompt_versions v WHERE (v.project, v.name) = ($1, e.name);
            INSERT INTO nightschool.prompt_versions (project, name, version, lineage, source, text)
            VALUES ($1, e.name, number, number, 'default', e.text);
            INSERT INTO nightschool.prompt_lineages (project, name, lineage, digest, control, evolve, require_approval, declared_at)
            VALUES ($1, e.name, number, e.digest, number, e.evolve, e.require_approval, nightschool.event_time(e.at));
        END IF;
    END LOOP;
END $$;

CREATE INDEX ledger_by_task ON nightschool.ledger (project, task);
CREATE VIEW nightschool.task_costs AS
SELECT project, task, sum(usd) AS usd FROM nightschool.spend GROUP BY project, task;
