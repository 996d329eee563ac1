-- `forecast` holds the state and the next state that was predicted for each tool, for a sample of the rankings.
CREATE TABLE nightschool.rankings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    agent text NOT NULL,
    task text NOT NULL,
    scores jsonb NOT NULL,
    at timestamptz NOT NULL,
    backend text NOT NULL DEFAULT 'builtin',
    stage text NOT NULL DEFAULT 'warm',
    forecast jsonb
);
CREATE INDEX rankings_by_agent ON nightschool.rankings (project, agent, at);

-- A trial, and the rollout that may follow it. Approval draws a new salt, so that the holdout is a fresh sample.
CREATE TABLE nightschool.steering_trials (
    project text NOT NULL,
    agent text NOT NULL,
    number integer NOT NULL,
    state text NOT NULL CHECK (state IN ('running', 'won', 'approved', 'harmful', 'no_difference', 'invalid',
        'rolled_back', 'stopped')),
    reason text NOT NULL,
    backend text NOT NULL,
    alpha double precision NOT NULL,
    salt uuid NOT NULL DEFAULT gen_random_uuid(),
    holdout double precision NOT NULL,
    review jsonb NOT NULL,
    evidence jsonb,
    watch jsonb,
    started_by text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    approved_by text,
    approved_at timestamptz,
    ended_at timestamptz,
    run uuid,
    PRIMARY KEY (project, agent, number),
    CONSTRAINT approved_on_evidence CHECK (
        state <> 'approved' OR (approved_by IS NOT NULL AND evidence ->> 'verdict' = 'better') IS TRUE)
);
CREATE UNIQUE INDEX one_open_steering_trial ON nightschool.steering_trials (project, agent) WHERE ended_at IS NULL;

-- The arm of each task that reached `order` under a salt. `progress` is the mark of what has counted it: a trial
-- freezes it, with a position and a score, and a watch sees it once on its first outcome and once when it has settled.
CREATE TABLE nightschool.exposures (
    project text NOT NULL,
    salt uuid NOT NULL,
    task text NOT NULL,
    steered boolean NOT NULL,
    at timestamptz NOT NULL,
    progress text NOT NULL DEFAULT 'new' CHECK (progress IN ('new', 'seen', 'settled')),
    position integer,
    score double precision,
    -- The task leads, or a planner that takes a new salt for a rare one would walk all its rows along this key.
    PRIMARY KEY (task, salt, project)
);
CREATE INDEX exposures_by_progress ON nightschool.exposures (salt, progress, at);

-- All that an agent may call ----------------------------------------------------------------------------------------

CREATE FUNCTION nightschool.ingest_ranking(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.rankings (project, agent, task, scores, backend, stage, forecast, at)
    SELECT $1, agent, task, scores, backend, stage, forecast, nightschool.event_time(at)
    FROM jsonb_to_recordset($2)
        AS e (agent text, task text, scores jsonb, backend text, stage text, forecast jsonb, at bigint)
$$;

-- Sorted, so that two batches with tasks in common cannot deadlock.
CREATE FUNCTION nightschool.ingest_exposure(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.exposures (project, salt, task, steered, at)
    SELECT $1, salt, task, steered, nightschool.event_time(at)
    FROM jsonb_to_recordset($2) AS e (salt uuid, task text, steered boolean, at bigint)
    ORDER BY salt, task, at
    ON CONFLICT DO NOTHING
$$;
