-- The ledger and the live counters ----------------------------------------------------------------------------------

-- All projects add to the day's counter, so one NaN, or one amount of thousands of digits, would spoil it for them all.
CREATE FUNCTION nightschool.is_amount(usd numeric) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN usd BETWEEN 0 AND 1e18 AND scale(usd) <= 40;

-- Money reserved for calls that are under way.
CREATE TABLE nightschool.budget_holds (
    call uuid PRIMARY KEY,
    project text NOT NULL,
    task text NOT NULL,
    agent text NOT NULL,
    task_type text,
    usd numeric NOT NULL CHECK (usd >= 0 AND usd < 'Infinity'),
    at timestamptz NOT NULL,
    day date NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX holds_by_expiry ON nightschool.budget_holds (expires_at);

-- Entries are only added: a correction has a higher revision, and names the entry that it replaces. Ids are drawn under
-- the budget lock, which is held until commit. So here, unlike in other tables, a rising id is a safe mark of progress.
CREATE TABLE nightschool.ledger (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    call uuid NOT NULL,
    revision integer NOT NULL,
    replaces bigint,
    project text NOT NULL,
    task text NOT NULL,
    agent text NOT NULL,
    task_type text,
    model text,
    status text NOT NULL CHECK (status IN ('settled', 'unconfirmed', 'unpriced', 'released', 'corrected')),
    usd numeric CHECK (nightschool.is_amount(usd)),
    reserved numeric CHECK (nightschool.is_amount(reserved)),
    input_tokens bigint NOT NULL CHECK (input_tokens >= 0),
    output_tokens bigint NOT NULL CHECK (output_tokens >= 0),
    cached_tokens bigint NOT NULL CHECK (cached_tokens >= 0),
    at timestamptz NOT NULL,
    day date NOT NULL,
    CONSTRAINT entry_once UNIQUE (call, revision)
);
CREATE UNIQUE INDEX replaced_once ON nightschool.ledger (replaces) WHERE replaces IS NOT NULL;
CREATE TRIGGER immutable BEFORE UPDATE ON nightschool.ledger FOR EACH ROW EXECUTE FUNCTION nightschool.refuse_change();

-- Each call's entry that stands.
CREATE VIEW nightschool.spend AS
SELECT *, greatest(usd - reserved, 0) AS overrun FROM nightschool.ledger l
WHERE NOT EXISTS (SELECT FROM nightschool.ledger later WHERE later.replaces = l.id);

-- A pause belongs to one period's row, and so ends with that period. Free space keeps each update on its page.
CREATE TABLE nightschool.budget_counters (
    level text COLLATE "C" NOT NULL,
    period text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    spent numeric NOT NULL DEFAULT 0,
    held numeric NOT NULL DEFAULT 0,
    opened_at timestamptz NOT NULL DEFAULT now(),
    paused_at timestamptz,
    PRIMARY KEY (level, period, project, name)
) WITH (fillfactor = 50);
CREATE INDEX paused_counters ON nightschool.budget_counters (paused_at) WHERE paused_at IS NOT NULL;

-- Caps that an operator has set. No settings file touches them.
CREATE TABLE nightschool.budget_overrides (
    level text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    usd numeric NOT NULL CHECK (usd >= 0 AND usd < 'Infinity'),
    PRIMARY KEY (level, project, name)
);

-- Rollups -----------------------------------------------------------------------------------------------------------

-- An empty model or task type means that none was given.
CREATE TABLE nightschool.daily_spend (
    day date NOT NULL,
    project text NOT NULL,
    agent text NOT NULL,
    model text NOT NULL,
    task_type text NOT NULL,
    usd numeric NOT NULL,
    calls bigint NOT NULL,
    unconfirmed_usd numeric NOT NULL,
    unpriced_calls bigint NOT NULL,
    overrun_usd numeric NOT NULL,
    input_tokens numeric NOT NULL,
    output_tokens numeric NOT NULL,
    cached_tokens numeric NOT NULL,
    successes bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (day, project, agent, model, task_type)
);

-- What each counter should say, summed from the ledger alone.
CREATE TABLE nightschool.scope_spend (
    level text COLLATE "C" NOT NULL,
    period text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    usd numeric NOT NULL,
    PRIMARY KEY (level, period, project, name)
);

-- The row of daily_spend in which a task's success is counted, and whether it is counted there now.
CREATE TABLE nightschool.paid_tasks (
    project text NOT NULL,
    task text NOT NULL,
    day date NOT NULL,
    agent text NOT NULL,
    model text NOT NULL,
    task_type text NOT NULL,
    succeeded boolean NOT NULL DEFAULT false,
    PRIMARY KEY (project, task)
);

-- Outcomes commit out of order, so a rollup learns of new ones from a queue.
CREATE TABLE nightschool.tasks_to_recount (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    task text NOT NULL
);

CREATE FUNCTION nightschool.queue_recounts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO nightschool.tasks_to_recount (project, task) SELECT project, task FROM added WHERE success IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER recount_paid_tasks AFTER INSERT ON nightschool.outcomes REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION nightschool.queue_recounts();

-- The last entry of the ledger that each stage has dealt with.
CREATE TABLE nightschool.ledger_marks (
    stage text PRIMARY KEY,
    entry bigint NOT NULL
);
INSERT INTO nightschool.ledger_marks VALUES ('rolled_up', 0), ('reconciled', 0);

-- Rules -------------------------------------------------------------------------------------------------------------

-- The defaults are here too, so that the caps hold in a store that was never given settings.
CREATE VIEW nightschool.budget_rules AS
SELECT '{"per_task_usd": 5, "per_agent_usd": 25, "per_project_usd": 50, "per_day_usd": 100,
         "project_period": "total", "timezone": "UTC", "hold_seconds": 900}'::jsonb
       || coalesce((SELECT body -> 'budget' FROM nightschool.settings WHERE source = 'file'), '{}') AS rules;

-- Without the colon, Postgres would read a zone such as CET as an abbreviation, which has no summer time.
CREATE FUNCTION nightschool.budget_zone(rules jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE rules ->> 'timezone' WHEN 'UTC' THEN 'UTC' ELSE ':' || (rules ->> 'timezone') END;

CREATE FUNCTION nightschool.budget_day(rules jsonb, at timestamptz) RETURNS date LANGUAGE sql IMMUTABLE
RETURN (at AT TIME ZONE nightschool.budget_zone(rules))::date;

-- The counters that a call moves, narrowest first. A project has two, so that `project_period` can change at any time.
CREATE FUNCTION nightschool.budget_scopes(project text, task text, agent text, day date)
RETURNS TABLE (width integer, level text, period text, project text, name text) LANGUAGE sql STABLE AS $$
    VALUES (1, 'task', '', $1, $2),
           (2, 'agent', to_char($4::timestamp, 'YYYY-MM-DD'), $1, $3),
           (3, 'project', to_char($4::timestamp, 'YYYY-MM'), $1, ''),
           (3, 'project', '', $1, ''),
           (4, 'day', to_char($4::timestamp, 'YYYY-MM-DD'), '', '')
$$;

-- A counter's cap, from the most specific rule. There is no row for the project's counter that is not in force.
CREATE FUNCTION nightschool.budget_cap(rules jsonb, level text, period text, project text, name text)
RETURNS TABLE (cap numeric) LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT usd FROM nightschool.budget_overrides o WHERE (o.level, o.project, o.name) = ($2, $4, $5)),
        coalesce($1 -> 'projects' -> $4 -> ($2 || 's') -> $5 -> ('per_' || $2 || '_usd'),
                 $1 -> ($2 || 's') -> $5 -> ('per_' || $2 || '_usd'),
                 $1 -> 'projects' -> $4 -> ('per_' || $2 || '_usd'),
                 $1 -> ('per_' || $2 || '_usd'))::numeric)
    WHERE $2 <> 'project' OR ($3 = '') = ($1 ->> 'project_period' = 'total')
$$;

-- Every call moves the day's counter, so writers take turns in any case. With one lock they cannot deadlock.
CREATE FUNCTION nightschool.budget_lock() RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended('{nightschool,budgets}', 0);

CREATE FUNCTION nightschool.budget_alert(event text, counter nightschool.budget_counters, cap numeric, occasion text, more jsonb)
RETURNS void LANGUAGE sql AS $$
    SELECT nightschool.alert(
        counter.project, 'budget.' || event, concat_ws('.', counter.level, nullif(counter.project, ''), nullif(counter.name, '')),
        concat_ws(' ', counter.period, trim_scale(cap), occasion),
        more || jsonb_build_object(
            'level', counter.level, 'project', counter.project, 'name', counter.name, 'period', counter.period,
            'limit', trim_scale(cap)::text, 'spent', trim_scale(counter.spent)::text, 'held', trim_scale(counter.held)::text))
$$;

-- All that an agent may call ----------------------------------------------------------------------------------------
-- A connection keeps these functions' plans. Their settings stop a plan made for empty tables from scanning full ones.

-- Ends holds and adds entries. An event that is no newer than the call's last entry changes nothing, and neither does
-- one for another project's call, or a correction from an agent's login. A call keeps the task and agent that it began
-- with, or its money would be freed from counters that never held it.
CREATE FUNCTION nightschool.ingest_spend(project text, events jsonb) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    in_force jsonb := (SELECT rules FROM nightschool.budget_rules);
BEGIN
    PERFORM pg_advisory_xact_lock(nightschool.budget_lock());
    WITH latest AS (
        SELECT DISTINCT ON (call) * FROM jsonb_to_recordset(events) AS e (
            call uuid, revision integer, task text, agent text, task_type text, model text, status text, usd numeric,
            reserved numeric, by_tokens boolean, input_tokens bigint, output_tokens bigint, cached_tokens bigint, at bigint)
        ORDER BY call, revision DESC
    ), news AS (
        SELECT e.*, old.id AS replaces, old.usd AS old_usd, old.at AS old_at, old.day AS old_day,
               coalesce(hold.task, old.task, e.task) AS its_task, coalesce(hold.agent, old.agent, e.agent) AS its_agent,
               CASE WHEN e.by_tokens THEN in_force -> 'prices' -> lower(e.model) END AS price
        FROM latest e
        LEFT JOIN LATERAL (SELECT * FROM nightschool.ledger l WHERE l.call = e.call ORDER BY revision DESC LIMIT 1) old ON true
        LEFT JOIN LATERAL (SELECT * FROM nightschool.budget_holds h WHERE h.call = e.call LIMIT 1) hold ON true
        WHERE e.revision > coalesce(old.revision, -1) AND coalesce(hold.project, old.project, $1) = $1
          -- Revisions from a billion up are the operators'.
          AND (e.revision < 1000000000 AND e.status <> 'corrected' OR nightschool.login_project() IS NULL)
    ), freed AS (
        DELETE FROM nightschool.budget_holds WHERE call = ANY (ARRAY(SELECT call FROM news)) RETURNING call, usd, at, day
    ), entries AS (
        SELECT n.*, h.usd AS freed, coalesce(h.at, old_at, nightschool.event_time(n.at)) AS spent_at,
               coalesce(h.day, old_day, nightschool.budget_day(in_force, nightschool.event_time(n.at))) AS day,
               trim_scale(coalesce(0.000001 * ((input_tokens - cached_tokens) * (price -> 'input')::numeric
                                               + cached_tokens * coalesce(price -> 'cached', price -> 'input')::numeric
                                               + output_tokens * (price -> 'output')::numeric), n.usd)) AS cost
        FROM news n FULL JOIN freed h USING (call)  -- A full join is never a nested loop, which would be quadratic.
    ), added AS (
        INSERT INTO nightschool.ledger (call, revision, replaces, project, task, agent, task_type, model, status, usd,
                                        reserved, input_tokens, output_tokens, cached_tokens, at, day)
        SELECT call, revision, replaces, $1, its_task, its_agent, task_type, model,
               CASE WHEN price IS NULL THEN status ELSE 'settled' END, cost, reserved,
               coalesce(input_tokens, 0), coalesce(output_tokens, 0), coalesce(cached_tokens, 0), spent_at, day
        FROM entries
    )
    INSERT INTO nightschool.budget_counters AS c (level, period, project, name, spent, held, opened_at)
    SELECT s.level, s.period, s.project, s.name, sum(spent), -sum(freed), min(at)
    FROM (SELECT its_task AS task, its_agent AS agent, day, sum(coalesce(cost, 0) - coalesce(old_usd, 0)) AS spent,
                 sum(coalesce(freed, 0)) AS freed, min(spent_at) AS at
          FROM entries GROUP BY 1, 2, 3) e,
         nightschool.budget_scopes($1, e.task, e.agent, e.day) s
    GROUP BY s.level, s.period, s.project, s.name
    ON CONFLICT ON CONSTRAINT budget_counters_pkey DO UPDATE
    SET spent = c.spent + excluded.spent, held = c.held + excluded.held, opened_at = least(c.opened_at, excluded.opened_at);
END $$;

-- Charges overdue holds as unconfirmed, and returns how many. Revision 0 yields to whatever the agent says later.
CREATE FUNCTION nightschool.expire_holds() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    overdue record;
    expired bigint := 0;
BEGIN
    FOR overdue IN
        SELECT project, count(*) AS holds, jsonb_agg(jsonb_build_object(
                   'call', call, 'revision', 0, 'task', task, 'agent', agent, 'task_type', task_type,
                   'status', 'unconfirmed', 'usd', usd, 'reserved', usd)) AS events
        FROM nightschool.budget_holds WHERE expires_at <= now() GROUP BY project
    LOOP
        PERFORM nightschool.ingest_spend(overdue.project, overdue.events);
        expired := expired + overdue.holds;
    END LOOP;
    RETURN expired;
END $$;

-- Finds the narrowest scope that is paused or out of money, or else the narrowest that open holds have filled. Pauses
-- the first kind. Returns null if the request fits.
CREATE FUNCTION nightschool.refuse_spend(rules jsonb, project text, task text, agent text, day date, usd numeric)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    tightest record;
    counter nightschool.budget_counters;
    request jsonb := jsonb_build_object('requested', usd::text, 'task', task, 'agent', agent);
BEGIN
    SELECT c, cap, c.paused_at IS NOT NULL OR c.spent + usd > cap AS exhausted INTO tightest
    FROM nightschool.budget_scopes(project, task, agent, day) s
    JOIN nightschool.budget_counters c USING (level, period, project, name),
         nightschool.budget_cap(rules, s.level, s.period, s.project, s.name)
    WHERE c.paused_at IS NOT NULL OR c.spent + c.held + usd > cap
    ORDER BY exhausted DESC, width LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    counter := tightest.c;
    IF NOT tightest.exhausted THEN
        PERFORM nightschool.budget_alert('contended', counter, tightest.cap, NULL, request);
    ELSIF counter.paused_at IS NULL THEN
        UPDATE nightschool.budget_counters c SET paused_at = now()
        WHERE (c.level, c.period, c.project, c.name) = (counter.level, counter.period, counter.project, counter.name);
        PERFORM nightschool.budget_alert('exceeded', counter, tightest.cap, clock_timestamp()::text, request);
    END IF;
    RETURN jsonb_build_object('level', counter.level, 'name', counter.name, 'paused', tightest.exhausted,
                              'limit', tightest.cap::text, 'spent', counter.spent::text, 'held', counter.held::text);
END $$;

-- Holds `usd` against all four caps, or answers with a refusal. Asking again for the same call changes nothing.
--
-- `recent` is the caller's latest events for ingest_spend, which may still be in its spool. They are taken first if they
-- could change the answer, or if the caller insists. Otherwise their holds, which are no smaller, stand in for them.
CREATE FUNCTION nightschool.reserve(
    project text, call uuid, task text, agent text, task_type text, usd numeric,
    recent text, insist boolean, wait_ms integer, at timestamptz DEFAULT now()
) RETURNS jsonb LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    rules jsonb;
    today date;
    known boolean;
    fits boolean;
    refusal jsonb;
BEGIN
    IF nightschool.is_amount(usd) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a reservation must be an amount of dollars, from 0 up';
    END IF;
    IF NOT pg_try_advisory_xact_lock(nightschool.budget_lock()) THEN
        -- Stop waiting when the caller does, or abandoned requests would use up the server's connections.
        PERFORM set_config('lock_timeout', greatest(wait_ms, 1)::text, true);
        PERFORM pg_advisory_xact_lock(nightschool.budget_lock());
    END IF;
    SELECT r.rules, EXISTS (SELECT FROM nightschool.budget_holds h WHERE h.call = reserve.call)
                    OR EXISTS (SELECT FROM nightschool.ledger l WHERE l.call = reserve.call)
    INTO rules, known FROM nightschool.budget_rules r;
    IF known THEN
        RETURN '{"took_recent": false}';
    END IF;
    today := nightschool.budget_day(rules, at);
    -- The user's prices are applied here, so the caller cannot tell whether they make an overrun.
    insist := insist OR (rules ? 'prices' AND recent LIKE '%"by_tokens"%');
    IF insist THEN
        PERFORM nightschool.ingest_spend(project, recent::jsonb);
    END IF;

    -- Nearly every request fits, so count it first, and take it back if it does not.
    WITH counted AS (
        INSERT INTO nightschool.budget_counters AS c (level, period, project, name, held, opened_at)
        SELECT s.level, s.period, s.project, s.name, usd, at FROM nightschool.budget_scopes(project, task, agent, today) s
        ON CONFLICT ON CONSTRAINT budget_counters_pkey DO UPDATE SET held = c.held + excluded.held
        RETURNING c.*
    )
    SELECT bool_and(c.paused_at IS NULL AND c.spent + c.held <= cap) INTO fits
    FROM counted c, nightschool.budget_cap(rules, c.level, c.period, c.project, c.name);

    IF NOT fits THEN
        PERFORM nightschool.add_held(project, task, agent, today, -usd);
        PERFORM nightschool.ingest_spend(project, recent::jsonb) WHERE NOT insist AND recent <> '[]';
        PERFORM nightschool.expire_holds();
        insist := true;
        refusal := nightschool.refuse_spend(rules, project, task, agent, today, usd);
        IF refusal IS NOT NULL THEN
            RETURN jsonb_build_object('took_recent', true, 'refusal', refusal);
        END IF;
        PERFORM nightschool.add_held(project, task, agent, today, usd);
    END IF;
    INSERT INTO nightschool.budget_holds
    VALUES (call, project, task, agent, task_type, usd, at, today, at + (rules -> 'hold_seconds')::float8 * interval '1 s');
    RETURN jsonb_build_object('took_recent', insist);
END $$;

CREATE FUNCTION nightschool.add_held(project text, task text, agent text, day date, usd numeric)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nightschool.budget_counters c SET held = c.held + usd FROM nightschool.budget_scopes($1, $2, $3, $4) s
    WHERE (c.level, c.period, c.project, c.name) = (s.level, s.period, s.project, s.name);
END $$;
