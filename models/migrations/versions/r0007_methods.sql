-- Global methods are in the project '*'. `digest` identifies the lesson, and `aliases` are other ids that it was added
-- under. Evidence counts from `since`. A held global method has been taken back, and no cycle promotes it again.
CREATE TABLE nightschool.methods (
    project text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    text text NOT NULL,
    aliases text[] NOT NULL DEFAULT '{}',
    tags text[] NOT NULL DEFAULT '{}',
    task_type text,
    source jsonb NOT NULL DEFAULT '{}',
    tests jsonb NOT NULL DEFAULT '{}',
    origin text NOT NULL DEFAULT 'added' CHECK (origin IN ('added', 'mined', 'promoted')),
    evidence jsonb NOT NULL DEFAULT '{}',
    state text NOT NULL DEFAULT 'embryonic'
        CHECK (state IN ('embryonic', 'viable', 'thriving', 'declining', 'dormant', 'dead', 'retired')),
    fitness double precision NOT NULL DEFAULT 0.5,
    successes integer NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    tasks integer NOT NULL DEFAULT 0,
    approved boolean NOT NULL DEFAULT false,
    held boolean NOT NULL DEFAULT false,
    since timestamptz,
    active_at timestamptz NOT NULL DEFAULT now(),
    changed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (project, id)
);
CREATE UNIQUE INDEX one_method_a_lesson ON nightschool.methods (digest, project);

-- What `task.methods` gave, the primary first. No foreign key to turns: segments ship in any order.
CREATE TABLE nightschool.method_offers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    task text NOT NULL,
    turn uuid NOT NULL,
    query text NOT NULL,
    methods text[] NOT NULL,
    at timestamptz NOT NULL
);
CREATE INDEX method_offers_by_task ON nightschool.method_offers (project, task);
CREATE INDEX outcomes_naming_methods ON nightschool.outcomes (project) WHERE used <> '{}';

-- The vector of a method's text or of a solved query, as little-endian floats, by a digest of that text.
CREATE TABLE nightschool.method_vectors (
    embedder text COLLATE "C" NOT NULL,
    digest uuid NOT NULL,
    vector bytea NOT NULL,
    PRIMARY KEY (embedder, digest)
);

-- An index is too large for the advice that names it, which agents poll for.
CREATE TABLE nightschool.method_indexes (
    project text NOT NULL,
    digest text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (project, digest)
);
ALTER TABLE nightschool.method_indexes ALTER data SET STORAGE EXTERNAL;

-- Adds methods in order, and says for each what became of it: added, updated, known or over_quota.
-- A known lesson only takes the details given. A new text under a known id starts again with no evidence.
CREATE FUNCTION nightschool.add_methods(owner text, given jsonb) RETURNS TABLE (method text, result text, item jsonb)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    was nightschool.methods;
    sent nightschool.methods;
    room bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(ARRAY['nightschool', 'add_methods', owner]::text, 0));
    FOR item IN SELECT jsonb_array_elements(given) LOOP
        sent := jsonb_populate_record(NULL::nightschool.methods, item);
        method := sent.id;
        SELECT * INTO was FROM nightschool.methods WHERE digest = sent.digest AND project = owner;
        IF FOUND THEN
            method := was.id;
            UPDATE nightschool.methods m
            SET (aliases, tags, task_type, source, tests, changed_at) = (n.aliases, n.tags, n.task_type, n.source, n.tests, now())
            FROM (SELECT CASE WHEN sent.id = ANY(was.aliases || was.id) OR cardinality(was.aliases) >= 1000
                              THEN was.aliases ELSE was.aliases || sent.id END AS aliases,
                         coalesce(nullif(sent.tags, '{}'), was.tags) AS tags,
                         coalesce(sent.task_type, was.task_type) AS task_type,
                         was.source || sent.source AS source, was.tests || sent.tests AS tests) n
            WHERE m.project = owner AND m.id = was.id
              AND (m.aliases, m.tags, m.task_type, m.source, m.tests)
                  IS DISTINCT FROM (n.aliases, n.tags, n.task_type, n.source, n.tests);
            result := 'known';
        ELSE
            DELETE FROM nightschool.methods WHERE project = owner AND id = sent.id;
            result := CASE WHEN FOUND THEN 'updated' ELSE 'added' END;
            IF result = 'added' THEN
                room := coalesce(room, coalesce((SELECT (body #>> '{governance,quota}')::bigint FROM nightschool.settings
                                                 WHERE source = 'file'), 100000)
                                       - (SELECT count(*) FROM nightschool.methods
                                          WHERE project = owner AND state NOT IN ('retired', 'dead'))) - 1;
            END IF;
            IF result = 'added' AND room < 0 THEN
                result := 'over_quota';
            ELSE
                INSERT INTO nightschool.methods (project, id, digest, text, tags, task_type, source, tests, origin, evidence, since)
                VALUES (owner, sent.id, sent.digest, sent.text, sent.tags, sent.task_type, sent.source, sent.tests,
                        coalesce(sent.origin, 'added'), coalesce(sent.evidence, '{}'),
                        CASE WHEN result = 'updated' THEN coalesce(nightschool.event_time((item ->> 'at')::bigint), now()) END);
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- All that an agent may call ----------------------------------------------------------------------------------------

-- Where a method came from, and what speaks for it, is not for an agent to say.
CREATE FUNCTION nightschool.ingest_method(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.set_aside (project, reason, frame)
    SELECT $1, 'the project has as many methods as governance.quota allows', convert_to('method ' || item::text, 'UTF8')
    FROM nightschool.add_methods($1, (SELECT jsonb_agg(e - 'origin' - 'evidence') FROM jsonb_array_elements($2) e))
    WHERE result = 'over_quota'
$$;

CREATE FUNCTION nightschool.ingest_method_offer(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.method_offers (project, task, turn, query, methods, at)
    SELECT $1, task, turn, query, methods, nightschool.event_time(at)
    FROM jsonb_to_recordset($2) AS e (task text, turn uuid, query text, methods text[], at bigint)
$$;

-- Up to 4 MiB of an index, or no row past its end.
CREATE FUNCTION nightschool.read_method_index(project text, digest text, skipped integer)
RETURNS SETOF bytea LANGUAGE sql STABLE AS $$
    SELECT substring(data FROM $3 + 1 FOR 4 << 20) FROM nightschool.method_indexes i
    WHERE i.project = $1 AND i.digest = $2 AND length(data) > $3
$$;

-- A task's finished attempts, each with the methods that it counts against: none, unless it was a content failure.
CREATE FUNCTION nightschool.blamed_methods(project text, task text) RETURNS TABLE (turns uuid[], methods text[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Most tasks have no outcome yet, and this spares them the planning of the query below.
    IF EXISTS (SELECT FROM nightschool.outcomes o WHERE o.project = $1 AND o.task = $2) THEN
        RETURN QUERY
        SELECT a.turns, CASE WHEN a.success OR a.infrastructure THEN '{}' ELSE coalesce(
            (SELECT used FROM nightschool.outcomes o
             WHERE o.project = $1 AND o.task = $2 AND o.turn = ANY(a.turns) AND used <> '{}' ORDER BY o.at DESC LIMIT 1),
            ARRAY(SELECT o.methods[1] FROM nightschool.method_offers o
                  WHERE o.project = $1 AND o.task = $2 AND o.turn = ANY(a.turns))) END
        FROM nightschool.task_attempts($1, $2) a WHERE a.success IS NOT NULL;
    END IF;
END $$;
