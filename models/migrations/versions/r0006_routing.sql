CREATE INDEX turns_by_time ON nightschool.turns (project, at);

-- If a turn is routed again, among other agents, the last route stands. Once the turn has its outcome, that is history.
CREATE FUNCTION nightschool.ingest_route(project text, events jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.routes AS r (project, turn, agent, candidates, probabilities)
    SELECT DISTINCT ON (turn) $1, turn, agent, candidates, probabilities
    FROM ROWS FROM (jsonb_to_recordset($2) AS (turn uuid, agent text, candidates text[], probabilities float8[]))
        WITH ORDINALITY
    ORDER BY turn, ordinality DESC
    ON CONFLICT (project, turn) DO UPDATE
    SET (agent, candidates, probabilities) = (excluded.agent, excluded.candidates, excluded.probabilities)
    WHERE NOT EXISTS (SELECT FROM nightschool.turns t JOIN nightschool.outcomes o USING (project, task)
                      WHERE (t.project, t.id, o.turn) = ($1, r.turn, r.turn))
$$;

CREATE VIEW nightschool.paused_agents AS
SELECT project COLLATE "default" AS project, array_agg(name ORDER BY name) AS agents
FROM nightschool.budget_counters, nightschool.budget_rules
WHERE paused_at IS NOT NULL AND level = 'agent' AND period = to_char(nightschool.budget_day(rules, now()), 'YYYY-MM-DD')
GROUP BY 1;

-- Returns the advice that differs from what the caller holds. A null tag means that nothing is served any more.
--
-- Pauses are read live, like advice that no flow has to publish, so that routing avoids an agent within seconds. So is a
-- freeze, which withholds all but an operator's pins and the routes of attempts that are under way.
CREATE FUNCTION nightschool.read_advice(held jsonb)
RETURNS TABLE (project text, kind text, name text, tag text, version integer, body json) LANGUAGE sql STABLE AS $$
    WITH h AS (SELECT * FROM jsonb_to_recordset($1) AS h (project text, kind text, name text, tag text))
    SELECT h.project, h.kind, h.name, coalesce(f.tag, a.tag::text), a.version, a.body
    FROM h LEFT JOIN (SELECT project, 'frozen' AS tag FROM nightschool.freezes) f
        ON f.project = h.project AND h.kind NOT IN ('routing_pins', 'open_routes')
    LEFT JOIN nightschool.serving s ON (s.project, s.kind, s.name) = (h.project, h.kind, h.name) AND f.tag IS NULL
    LEFT JOIN nightschool.advice a ON (a.project, a.kind, a.name, a.version) = (s.project, s.kind, s.name, s.version)
    WHERE h.kind <> 'paused_agents' AND coalesce(f.tag, a.tag::text) IS DISTINCT FROM h.tag
    UNION ALL
    SELECT h.project, h.kind, h.name, p.agents::text COLLATE "default", NULL,
           json_build_object('agents', coalesce(p.agents, '{}'))
    FROM h LEFT JOIN nightschool.paused_agents p USING (project)
    WHERE h.kind = 'paused_agents' AND p.agents::text COLLATE "default" IS DISTINCT FROM h.tag
$$;
