"""Running Nightschool on one machine: the embedded Postgres, the Prefect server and the schedules."""
