-- A cycle that has begun and not ended. Its row outlives a killed run, which is how others know to start it again.
CREATE TABLE nightschool.cycles (
    run uuid PRIMARY KEY,
    attempts integer NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE nightschool.cycle_shards (
    cycle uuid NOT NULL REFERENCES nightschool.cycles ON DELETE CASCADE,
    stage text NOT NULL,
    number integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    taken_by uuid,
    result json,
    PRIMARY KEY (cycle, stage, number)
);

-- The last scheduled run to start for each deployment and set of parameters. It stands for all that were due by then.
CREATE TABLE nightschool.schedule_marks (
    work text PRIMARY KEY,
    run uuid NOT NULL,
    at timestamptz NOT NULL
);

-- Since when a recorder has reported a backlog that never shrank.
CREATE TABLE nightschool.recorder_lags (
    project text NOT NULL,
    id uuid NOT NULL,
    since timestamptz NOT NULL,
    PRIMARY KEY (project, id),
    FOREIGN KEY (project, id) REFERENCES nightschool.recorders ON DELETE CASCADE
);

CREATE FUNCTION nightschool.note_lag() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = '' AS $$
BEGIN
    IF NEW.backlog < OLD.backlog THEN
        DELETE FROM nightschool.recorder_lags WHERE (project, id) = (NEW.project, NEW.id);
    END IF;
    IF NEW.backlog > 0 THEN
        INSERT INTO nightschool.recorder_lags VALUES (NEW.project, NEW.id, NEW.at) ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER note_lag AFTER INSERT OR UPDATE ON nightschool.recorders
FOR EACH ROW EXECUTE FUNCTION nightschool.note_lag();

-- Each statement that changes a project's rows in a table adds a tally, in its own transaction. So the sum rises with
-- every commit, in whatever order they come, and with deletions too. Rows are only added, so recorders never wait for
-- each other; flows fold them together.
CREATE TABLE nightschool.tallies (
    project text NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    source text NOT NULL,
    changes bigint NOT NULL DEFAULT 1,
    PRIMARY KEY (project, id)
);

CREATE FUNCTION nightschool.tally() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    -- Forgetting a project may have deleted its tallies already, and must not bring its name back.
    INSERT INTO nightschool.tallies (project, source)
    SELECT project, TG_TABLE_NAME FROM (SELECT DISTINCT project FROM changed) c
    WHERE TG_OP = 'INSERT' OR EXISTS (SELECT FROM nightschool.tallies t WHERE t.project = c.project);
    RETURN NULL;
END $$;

DO $$
DECLARE
    source text;
    change text;
BEGIN
    FOREACH source IN ARRAY '{turns,outcomes,routes,ledger,failures,error_signatures,method_offers}'::text[] LOOP
        FOREACH change IN ARRAY '{insert,update,delete}'::text[] LOOP
            EXECUTE format(
                'CREATE TRIGGER tally_%2$s AFTER %2$s ON nightschool.%1$I REFERENCING %3$s TABLE AS changed
                 FOR EACH STATEMENT EXECUTE FUNCTION nightschool.tally()',
                source, change, CASE change WHEN 'delete' THEN 'OLD' ELSE 'NEW' END);
        END LOOP;
    END LOOP;
END $$;

-- Old rankings are deleted in every cycle, which is no reason to review an agent again.
CREATE TRIGGER tally_insert AFTER INSERT ON nightschool.rankings REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION nightschool.tally();

-- What a step last worked from, for a project or one of its agents. It need not work again until that differs or lapses.
CREATE TABLE nightschool.step_marks (
    step text NOT NULL,
    project text NOT NULL,
    agent text NOT NULL,
    basis text NOT NULL,
    lapses_at timestamptz,
    result json,
    PRIMARY KEY (step, project, agent)
);
