-- The id becomes the Prefect event's id, so an alert that is sent twice is still one event.
CREATE TABLE nightschool.alerts (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    project text NOT NULL,
    event text NOT NULL,
    subject text NOT NULL,
    occasion text NOT NULL,
    payload jsonb NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    sent_at timestamptz,
    CONSTRAINT alert_once UNIQUE (project, event, subject, occasion)
);
CREATE INDEX unsent_alerts ON nightschool.alerts (at) WHERE sent_at IS NULL;

CREATE FUNCTION nightschool.alert(project text, event text, subject text, occasion text, payload jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO nightschool.alerts (project, event, subject, occasion, payload) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT ON CONSTRAINT alert_once DO NOTHING
$$;
