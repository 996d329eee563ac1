-- The version rises with every change. A verdict commits only while the versions that its guards read still stand.
CREATE TABLE nightschool.entities (
    project text NOT NULL,
    id text NOT NULL,
    type text NOT NULL,
    state text NOT NULL,
    attributes jsonb NOT NULL,
    version bigint NOT NULL DEFAULT 1,
    PRIMARY KEY (project, id)
);

-- Verdicts and entity changes are numbered together, under the entity's lock, so a history is in order of commit.
CREATE SEQUENCE nightschool.world_order;

CREATE TABLE nightschool.verdicts (
    project text NOT NULL,
    audit_ref text NOT NULL,
    position bigint NOT NULL DEFAULT nextval('nightschool.world_order'),
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    world text NOT NULL,
    entity text NOT NULL,
    transition text NOT NULL,
    status text NOT NULL,
    dry_run boolean NOT NULL,
    agent text NOT NULL,
    task text,
    requested_by text,
    causes jsonb NOT NULL,
    changes jsonb,
    reviews text,
    idempotency_key text,
    request text,
    verdict json NOT NULL,
    PRIMARY KEY (project, audit_ref)
);
CREATE INDEX verdicts_by_entity ON nightschool.verdicts (project, entity);
CREATE INDEX verdicts_by_time ON nightschool.verdicts USING brin (at);
CREATE UNIQUE INDEX verdict_once_per_key ON nightschool.verdicts (project, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE TRIGGER immutable BEFORE UPDATE ON nightschool.verdicts FOR EACH ROW EXECUTE FUNCTION nightschool.refuse_change();

-- Whatever changed an entity other than its own transition: an addition, an update, or a related entity's transition.
CREATE TABLE nightschool.entity_changes (
    project text NOT NULL,
    entity text NOT NULL,
    audit_ref text NOT NULL,
    position bigint NOT NULL DEFAULT nextval('nightschool.world_order'),
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind text NOT NULL CHECK (kind IN ('added', 'updated', 'set')),
    agent text NOT NULL,
    state text,
    attributes jsonb NOT NULL,
    PRIMARY KEY (project, entity, audit_ref)
);

CREATE TABLE nightschool.escalations (
    project text NOT NULL,
    audit_ref text NOT NULL,
    params jsonb NOT NULL,
    status text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'approved', 'rejected', 'denied')),
    PRIMARY KEY (project, audit_ref)
);
CREATE INDEX pending_escalations ON nightschool.escalations (project) WHERE status = 'pending';

-- Each transition with its guards, as a program last declared them, so that an approval needs no file.
CREATE TABLE nightschool.world_rules (
    project text NOT NULL,
    world text NOT NULL,
    entity_type text NOT NULL,
    transition text NOT NULL,
    rules jsonb NOT NULL,
    PRIMARY KEY (project, world, entity_type, transition)
);

-- All that an agent may call. Each function may be sent twice. --------------------------------------------------------

-- Worlds with no name cannot be told apart, so only a named one withdraws the transitions that it no longer declares.
CREATE FUNCTION nightschool.world_publish(project text, world text, rules jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended(ARRAY['nightschool', 'world', $1, $2]::text, 0));

    DELETE FROM nightschool.world_rules r
    WHERE (r.project, r.world) = ($1, $2) AND $2 <> '' AND (r.entity_type, r.transition) NOT IN (
        SELECT e #>> '{transition,entity_type}', e #>> '{transition,name}' FROM jsonb_array_elements($3) e
    );

    INSERT INTO nightschool.world_rules AS r (project, world, entity_type, transition, rules)
    SELECT $1, $2, e #>> '{transition,entity_type}', e #>> '{transition,name}', e FROM jsonb_array_elements($3) e
    ON CONFLICT (project, world, entity_type, transition) DO UPDATE SET rules = excluded.rules
    WHERE r.rules <> excluded.rules
$$;

-- Returns how many of the entities were new. The order prevents deadlocks.
CREATE FUNCTION nightschool.world_add(project text, entities jsonb, ref text, agent text)
RETURNS bigint LANGUAGE sql AS $$
    WITH added AS (
        INSERT INTO nightschool.entities (project, id, type, state, attributes)
        SELECT $1, e.* FROM jsonb_to_recordset($2) AS e (id text, type text, state text, attributes jsonb) ORDER BY id
        ON CONFLICT DO NOTHING RETURNING id, state, attributes
    )
    INSERT INTO nightschool.entity_changes (project, entity, audit_ref, kind, agent, state, attributes)
    SELECT $1, id, $3, 'added', $4, state, attributes FROM added;

    SELECT count(*) FROM jsonb_to_recordset($2) AS e (id text),
        LATERAL (SELECT FROM nightschool.entity_changes c
                 WHERE (c.project, c.entity, c.audit_ref) = ($1, e.id, $3) LIMIT 1) noted
$$;

-- In PL/pgSQL, which keeps its plan between calls.
CREATE FUNCTION nightschool.world_entity(project text, id text) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT row_to_json(e) FROM nightschool.entities e WHERE e.project = $1 AND e.id = $2);
END $$;

CREATE FUNCTION nightschool.world_entity_ids(project text, after text, most integer)
RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT id FROM nightschool.entities e WHERE e.project = $1 AND id > $2 ORDER BY id LIMIT $3)
$$;

CREATE FUNCTION nightschool.world_update(project text, id text, attributes jsonb, ref text, agent text)
RETURNS json LANGUAGE sql AS $$
    WITH noted AS (
        INSERT INTO nightschool.entity_changes (project, entity, audit_ref, kind, agent, attributes)
        SELECT $1, $2, $4, 'updated', $5, $3
        FROM (SELECT FROM nightschool.entities e WHERE (e.project, e.id) = ($1, $2) FOR NO KEY UPDATE) locked
        ON CONFLICT DO NOTHING RETURNING entity
    )
    UPDATE nightschool.entities e SET attributes = e.attributes || $3, version = version + 1
    FROM noted WHERE (e.project, e.id) = ($1, $2);

    SELECT nightschool.world_entity($1, $2)
$$;

CREATE FUNCTION nightschool.world_verdict(project text, ref text) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT verdict FROM nightschool.verdicts v WHERE (v.project, v.audit_ref) = ($1, $2)
$$;

CREATE FUNCTION nightschool.world_pending(project text, world text) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_agg(v.verdict ORDER BY v.position), '[]')
    FROM nightschool.escalations e JOIN nightschool.verdicts v USING (project, audit_ref)
    WHERE e.project = $1 AND e.status = 'pending' AND v.world = $2
$$;

CREATE FUNCTION nightschool.world_escalation(project text, ref text) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT row_to_json(item) FROM (
        SELECT e.status, e.params, v.world, v.entity, v.transition, v.agent, v.task, v.requested_by, r.rules
        FROM nightschool.escalations e
        JOIN nightschool.verdicts v USING (project, audit_ref)
        JOIN nightschool.entities n ON (n.project, n.id) = ($1, v.entity)
        LEFT JOIN nightschool.world_rules r
            ON (r.project, r.world, r.entity_type, r.transition) = ($1, v.world, n.type, v.transition)
        WHERE (e.project, e.audit_ref) = ($1, $2)
    ) item
$$;

-- Keeps a verdict, with all that follows from it, and returns null. Or it writes nothing, and returns the `earlier`
-- verdict of the same request, how the pending item was `closed`, or the `fresh` entities if any has changed.
-- Deciding an item is `forbidden` to an agent's login.
CREATE FUNCTION nightschool.world_commit(in_project text, entry jsonb, outcome json, wait_ms integer)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    ref text := entry ->> 'audit_ref';
    subject text := entry ->> 'entity';
    review jsonb := entry -> 'review';
    -- A commit that is still waiting when its caller has given up must not land later.
    patience text := set_config('lock_timeout', greatest(wait_ms, 1)::text, true);
    stale boolean := false;
    item_status text := 'pending';
    other text;
    now_version bigint;
    answer json;
BEGIN
    IF review IS NOT NULL AND nightschool.login_project() IS NOT NULL THEN
        RETURN '{"forbidden": true}';
    ELSIF entry ? 'state' AND (entry ->> 'status' <> 'ALLOW' OR (entry -> 'dry_run')::boolean) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'only a verdict that allows a transition can commit it';
    END IF;
    -- The keys of a jsonb object come in one fixed order, so these locks cannot deadlock.
    FOR other IN SELECT jsonb_object_keys(entry -> 'read') LOOP
        SELECT version INTO now_version FROM nightschool.entities
        WHERE project = in_project AND id = other FOR NO KEY UPDATE;
        stale := stale OR coalesce(now_version, 0) <> (entry -> 'read' -> other)::bigint;
    END LOOP;
    IF review IS NOT NULL THEN
        SELECT status INTO STRICT item_status FROM nightschool.escalations
        WHERE project = in_project AND audit_ref = review ->> 'audit_ref' FOR NO KEY UPDATE;
    END IF;

    IF NOT stale AND item_status = 'pending' THEN
        INSERT INTO nightschool.verdicts (project, audit_ref, world, entity, transition, status, dry_run, agent, task,
                                          requested_by, causes, changes, reviews, idempotency_key, request, verdict)
        VALUES (in_project, ref, entry ->> 'world', subject, entry ->> 'transition', entry ->> 'status',
                (entry -> 'dry_run')::boolean, entry ->> 'agent', entry ->> 'task', entry ->> 'requested_by',
                entry -> 'causes', entry -> 'changes', review ->> 'audit_ref', entry ->> 'key', entry ->> 'request',
                outcome)
        ON CONFLICT DO NOTHING;
        stale := NOT FOUND;
    END IF;
    IF stale OR item_status <> 'pending' THEN
        SELECT json_build_object('earlier', verdict, 'request', request) INTO answer FROM (
            SELECT verdict, request FROM nightschool.verdicts WHERE project = in_project AND audit_ref = ref
            UNION ALL
            SELECT verdict, request FROM nightschool.verdicts
            WHERE project = in_project AND idempotency_key = entry ->> 'key'
        ) earlier;
        IF answer IS NOT NULL THEN
            RETURN answer;
        ELSIF item_status <> 'pending' THEN
            RETURN json_build_object('closed', item_status);
        END IF;
        RETURN json_build_object('fresh', ARRAY(
            SELECT row_to_json(e) FROM nightschool.entities e
            WHERE project = in_project AND id = ANY(ARRAY(SELECT jsonb_object_keys(entry -> 'read')))
        ));
    END IF;

    IF entry ? 'state' THEN
        UPDATE nightschool.entities
        SET state = entry ->> 'state', version = version + 1,
            attributes = coalesce(attributes || (entry -> 'changes' -> subject), attributes)
        WHERE project = in_project AND id = subject;
        IF (entry -> 'changes') - subject <> '{}' THEN
            FOR other IN SELECT jsonb_object_keys((entry -> 'changes') - subject) LOOP
                UPDATE nightschool.entities
                SET attributes = attributes || (entry -> 'changes' -> other), version = version + 1
                WHERE project = in_project AND id = other;
                INSERT INTO nightschool.entity_changes (project, entity, audit_ref, kind, agent, attributes)
                VALUES (in_project, other, ref, 'set', entry ->> 'agent', entry -> 'changes' -> other);
            END LOOP;
        END IF;
    ELSIF entry ? 'params' THEN
        INSERT INTO nightschool.escalations (project, audit_ref, params) VALUES (in_project, ref, entry -> 'params');
        PERFORM nightschool.alert(in_project, 'world.escalated', subject, ref, jsonb_build_object(
            'audit_ref', ref, 'entity', subject, 'transition', entry -> 'transition', 'guards', entry -> 'causes',
            'agent', entry -> 'agent'
        ));
    END IF;

    IF review IS NOT NULL THEN
        item_status := CASE WHEN entry ? 'state' THEN 'approved'
                            WHEN (review -> 'approve')::boolean THEN 'denied'
                            ELSE 'rejected' END;
        UPDATE nightschool.escalations SET status = item_status
        WHERE project = in_project AND audit_ref = review ->> 'audit_ref';
        INSERT INTO nightschool.audit (project, action, subject, actor, reason, detail)
        VALUES (in_project, CASE item_status WHEN 'rejected' THEN 'world.reject' ELSE 'world.approve' END,
                review ->> 'audit_ref', review ->> 'by', review ->> 'reason',
                jsonb_build_object('result', item_status, 'verdict', ref));
    END IF;
    RETURN NULL;
END $$;
