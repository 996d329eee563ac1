-- Run by psql when the Postgres volume is first made. Prefect and Nightschool each get a login and a database.
\getenv nightschool_password NIGHTSCHOOL_DB_PASSWORD
\getenv prefect_password PREFECT_DB_PASSWORD

-- CREATEROLE lets it make logins for agents.
CREATE ROLE nightschool LOGIN CREATEROLE PASSWORD :'nightschool_password';
CREATE DATABASE nightschool OWNER nightschool ENCODING 'UTF8' TEMPLATE template0;

CREATE ROLE prefect LOGIN PASSWORD :'prefect_password';
CREATE DATABASE prefect OWNER prefect ENCODING 'UTF8' TEMPLATE template0;
REVOKE CONNECT ON DATABASE prefect FROM PUBLIC;
