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
