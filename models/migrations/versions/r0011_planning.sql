-- `actions` is null until an agent has stood in the state. `changed_at` is when it last offered something else.
CREATE TABLE nightschool.planning_states (
    project text NOT NULL,
    scope text NOT NULL,
    id uuid NOT NULL,
    slots jsonb NOT NULL,
    actions jsonb,
    at timestamptz NOT NULL,
    changed_at timestamptz,
    PRIMARY KEY (project, scope, id)
);

-- One row for each distinct transition, however often it happens. An action can be too long to index, so `id` is a digest.
CREATE TABLE nightschool.planning_transitions (
    project text NOT NULL,
    scope text NOT NULL,
    id uuid NOT NULL,
    before uuid NOT NULL,
    action text NOT NULL,
    after uuid NOT NULL,
    done boolean NOT NULL,
    times bigint NOT NULL,
    first_at timestamptz NOT NULL,
    last_at timestamptz NOT NULL,
    PRIMARY KEY (project, scope, id)
);

-- The latest list of actions stands. Rows are locked in the order of their keys, so that two batches cannot deadlock.
CREATE FUNCTION nightschool.ingest_planning_state(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.planning_states AS s (project, scope, id, slots, actions, at, changed_at)
    SELECT DISTINCT ON (scope, id) $1, scope, id, slots, actions, nightschool.event_time(at),
           CASE WHEN min(actions::text) OVER state <> max(actions::text) OVER state THEN nightschool.event_time(at) END
    FROM jsonb_to_recordset($2) AS e (scope text, id uuid, slots jsonb, actions jsonb, at bigint)
    WINDOW state AS (PARTITION BY scope, id)
    ORDER BY scope, id, actions IS NULL, at DESC
    ON CONFLICT (project, scope, id) DO UPDATE
    SET actions = CASE WHEN s.actions IS NULL OR excluded.at >= s.at THEN excluded.actions ELSE s.actions END,
        at = greatest(s.at, excluded.at),
        changed_at = greatest(s.changed_at, excluded.changed_at,
                              CASE WHEN s.actions <> excluded.actions THEN greatest(s.at, excluded.at) END)
    WHERE excluded.actions IS NOT NULL
$$;

CREATE FUNCTION nightschool.ingest_planning_step(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.planning_transitions AS t
        (project, scope, id, before, action, after, done, times, first_at, last_at)
    SELECT $1, scope,
           encode(substring(sha256(convert_to(concat(before, after, done, action), 'UTF8')) FOR 16), 'hex')::uuid,
           before, action, after, done, count(*), nightschool.event_time(min(at)), nightschool.event_time(max(at))
    FROM jsonb_to_recordset($2) AS e (scope text, before uuid, action text, after uuid, done boolean, at bigint)
    GROUP BY scope, before, action, after, done
    ORDER BY 2, 3
    ON CONFLICT (project, scope, id) DO UPDATE
    SET (times, first_at, last_at)
        = (t.times + excluded.times, least(t.first_at, excluded.first_at), greatest(t.last_at, excluded.last_at))
$$;

-- A scope in one snapshot: [id, slots, actions] and [before, action, after, done, times, unbroken], oldest first.
-- Once one state has changed its actions, lists from before then are withheld. `unbroken` says that no other outcome
-- has come since this one first did.
CREATE FUNCTION nightschool.planning_experience(project text, scope text) RETURNS TABLE (states json, transitions json)
LANGUAGE sql STABLE AS $$
    SELECT (
        SELECT coalesce(json_agg(json_build_array(id, slots, CASE WHEN (at < changed) IS NOT TRUE THEN actions END)), '[]')
        FROM (SELECT *, max(changed_at) OVER () AS changed
              FROM nightschool.planning_states s WHERE (s.project, s.scope) = ($1, $2)) s
    ), (
        SELECT coalesce(json_agg(json_build_array(before, action, after, done, times, unbroken) ORDER BY last_at, id), '[]')
        FROM (SELECT *, (first_at < lag(last_at) OVER (PARTITION BY before, action ORDER BY last_at)) IS NOT TRUE AS unbroken
              FROM nightschool.planning_transitions t WHERE (t.project, t.scope) = ($1, $2)) t
    )
$$;
