CREATE VIEW runs AS FROM stored.runs;

CREATE VIEW notes AS FROM stored.notes;

CREATE VIEW measurements AS SELECT * EXCLUDE (series) FROM stored.measurements;

-- A set-up that succeeded is stored only to supersede one that had failed.
CREATE VIEW stored.results AS
FROM stored.measurements
WHERE purpose = 'tracking' AND NOT superseded AND NOT (benchmark = '(setup)' AND status = 'ok');

CREATE VIEW results AS
SELECT run_id, timestamp, label, suite, benchmark, params, hardware, status, metric, value, unit, better, reason,
    commit, branch, origin, profile, device, worker, host, environment, code_hash, attempt, measured_at, duration,
    context, log
FROM stored.results;

CREATE VIEW environments AS
SELECT DISTINCT run_id, body ->> 'name' AS name, body ->> 'id' AS environment, body ->> 'platform' AS platform,
    body ->> 'python' AS python, body ->> 'commit' AS commit, body ->> 'requirements' AS requirements
FROM stored.notes WHERE kind = 'lock';

-- A plan's key is its suite, and `@` with the kind of worker. Its body can be long, and is parsed only for the cases.
CREATE VIEW stored.plans AS
SELECT run_id, split_part(key, '@', 1) AS suite, regexp_replace(key, '^[^@]*@?', '') AS worker, body
FROM stored.notes WHERE kind = 'plan';

-- Until a suite has listed its cases, its set-up stands for them.
CREATE VIEW plans AS
SELECT run_id, suite, worker,
    unnest(from_json(body, '{"cases": [{"benchmark": "VARCHAR", "params": "VARCHAR"}]}').cases, recursive := true)
FROM stored.plans
UNION
SELECT run_id, suite, worker, '(setup)', '{}' FROM (
    SELECT run_id, unnest(from_json(body -> 'jobs', '[{"suite": "VARCHAR", "worker": "VARCHAR"}]'), recursive := true)
    FROM stored.notes WHERE kind = 'run'
) ANTI JOIN stored.plans USING (run_id, suite, worker);

CREATE VIEW missing AS
FROM plans ANTI JOIN results USING (run_id, suite, worker, benchmark, params);
