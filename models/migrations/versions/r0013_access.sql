-- An agent's login has no right in the schema `nightschool`, not even to look names up in it, so whatever is added there
-- is closed to it. Its only way in is the functions of `nightschool_agent`, which run as the owner after one check.
--
-- That check reads the table below, and nothing is granted to a login by name. So migrations need no right to create
-- roles, and a dump restores on a server that has none of them.

-- Roles belong to the whole server. Naming the database keeps a copy of a store from taking over the original's logins.
CREATE TABLE nightschool.logins (
    name text COLLATE "C" PRIMARY KEY,
    database text COLLATE "C" NOT NULL DEFAULT current_database(),
    project text NOT NULL CHECK (project NOT IN ('', '*')),
    at timestamptz NOT NULL DEFAULT now(),
    rotated_at timestamptz
);

-- The one project that this session may use, or null for the store's owner, who may use them all. Anyone else is refused.
-- Only a superuser can change session_user. Within the functions of nightschool_agent, current_user is the owner.
CREATE FUNCTION nightschool.login_project() RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    own text;
BEGIN
    SELECT project INTO own FROM nightschool.logins WHERE name = session_user::text AND database = current_database()::text;
    IF own IS NULL AND NOT pg_has_role(session_user, current_user, 'MEMBER') THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s is not a login of this store', session_user);
    END IF;
    RETURN own;
END $$;

-- It returns the project only because PL/pgSQL runs an assignment faster than a PERFORM.
CREATE FUNCTION nightschool.admit(project text, or_global boolean) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    own text := nightschool.login_project();
BEGIN
    IF own IS NOT NULL AND (project = own OR or_global AND project = '*') IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format('this login is for project %L, not %L', own, project);
    END IF;
    RETURN project;
END $$;

CREATE SCHEMA IF NOT EXISTS nightschool_agent;
GRANT USAGE ON SCHEMA nightschool_agent TO PUBLIC;

-- Lets agents call nightschool.<name>, for their own project, as nightschool_agent.<name>. A parameter that has a default
-- stays the owner's. `or_global` also admits the project '*', and is for functions that only read.
-- Call this again after changing the function's parameters or result.
CREATE PROCEDURE nightschool.expose(name text, or_global boolean DEFAULT false) LANGUAGE plpgsql AS $$
DECLARE
    target pg_proc := (SELECT p FROM pg_proc p WHERE oid = format('nightschool.%I', name)::regproc);
    outputs text := (SELECT 'TABLE (' || string_agg(format('%I %s', output, format_type(type, NULL)), ', ') || ')'
                     FROM unnest(target.proargnames, target.proallargtypes, target.proargmodes) p (output, type, mode)
                     WHERE mode = 'o');
    types text;
    arguments text;
    call text;
BEGIN
    IF (target.proargtypes[0] = 'text'::regtype AND target.proargnames[1] IN ('project', 'in_project')) IS NOT TRUE
       OR target.proargmodes && '{b,v}' THEN
        RAISE 'cannot expose %: it must take `project text` first, and have no INOUT or VARIADIC parameter', name;
    END IF;
    SELECT string_agg(format_type(target.proargtypes[n - 1], NULL), ', ' ORDER BY n), string_agg('$' || n, ', ' ORDER BY n)
    INTO types, arguments FROM generate_series(1, target.pronargs - target.pronargdefaults) n;
    call := format('nightschool.%I(%s)', name, arguments);

    IF to_regproc(format('nightschool_agent.%I', name)) IS NOT NULL THEN
        EXECUTE format('DROP FUNCTION nightschool_agent.%I', name);
    END IF;
    EXECUTE format(
        'CREATE FUNCTION nightschool_agent.%1$I(%2$s) RETURNS %3$s LANGUAGE plpgsql
         SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %4$L;
         GRANT EXECUTE ON FUNCTION nightschool_agent.%1$I TO PUBLIC',
        name, types, coalesce(outputs, pg_get_function_result(target.oid)),
        format('BEGIN $1 := nightschool.admit($1, %L); %s; END', or_global, CASE
            -- EXECUTE plans each call anew. A kept plan, made while the tables were empty, would scan them when full.
            WHEN target.proretset OR outputs IS NOT NULL
                THEN format('RETURN QUERY EXECUTE %L USING %s', 'SELECT * FROM ' || call, arguments)
            WHEN target.prorettype = 'void'::regtype THEN 'PERFORM ' || call
            ELSE 'RETURN ' || call END));
END $$;

-- All that an agent may call ----------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION nightschool_agent.login_project() RETURNS text LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'SELECT nightschool.login_project()';

-- One query serves all the projects of a process, so each key is checked.
CREATE OR REPLACE FUNCTION nightschool_agent.read_advice(held jsonb)
RETURNS TABLE (project text, kind text, name text, tag text, version integer, body json) LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT nightschool.admit(project, true)
    FROM (SELECT DISTINCT project FROM jsonb_to_recordset($1) AS h (project text)) asked;

    SELECT * FROM nightschool.read_advice($1)
$$;

GRANT EXECUTE ON FUNCTION nightschool_agent.login_project, nightschool_agent.read_advice TO PUBLIC;

CALL nightschool.expose('ingest');  -- And through it, every ingest_<kind>(project, events).
CALL nightschool.expose('ingest_report');
CALL nightschool.expose('task_attempts');
CALL nightschool.expose('reserve');
CALL nightschool.expose('blamed_methods');
CALL nightschool.expose('read_method_index', or_global => true);
CALL nightschool.expose('world_publish');
CALL nightschool.expose('world_add');
CALL nightschool.expose('world_entity');
CALL nightschool.expose('world_entity_ids');
CALL nightschool.expose('world_update');
CALL nightschool.expose('world_verdict');
CALL nightschool.expose('world_pending');
CALL nightschool.expose('world_escalation');
CALL nightschool.expose('world_commit');
CALL nightschool.expose('planning_experience');
