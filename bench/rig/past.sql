-- Thirty days of ended runs, with their threads, labels and usage. The setting `bench.runs` says how many.
-- The digests are those of regie.db.runs. `operators` fails if its filters do not find these rows.

CREATE FUNCTION pg_temp.digest(first text, second text) RETURNS text LANGUAGE sql
RETURN left(encode(sha256(('["' || first || '","' || second || '"]')::bytea), 'hex'), 32);

CREATE FUNCTION pg_temp.trait(name text, value text) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE hash bytea = decode(pg_temp.digest(name, value), 'hex');
BEGIN
    RETURN (1::bigint << get_byte(hash, 0) % 63) | (1::bigint << get_byte(hash, 1) % 63)
        | (1::bigint << get_byte(hash, 2) % 63) | (1::bigint << get_byte(hash, 3) % 63);
END $$;

-- A number below `bound` that looks random, and is the same in every run of the benchmark.
CREATE FUNCTION pg_temp.draw(number int, seed int, bound int) RETURNS int LANGUAGE sql
RETURN abs(hashint4extended(number, seed) % bound);

-- A conversation is four runs, a week apart. Four in five are threads.
-- tenant-0 has half of the users and half of the runs, and its user-0 has 2% of all runs.
-- `audit` is rare, and often fails. `intern` is common, but not in tenant-0, and never fails. Its runs have trial=yes.
-- `plan` goes with the user. Only plan=pro has priority=high, and only plan=pro uses `billing`.
CREATE TEMPORARY TABLE drawn AS
SELECT number, tenant, user_name, pg_temp.digest(tenant, user_name) AS owner, left(md5(tenant), 12) AS key_id, plan,
    CASE WHEN number % 5 > 0 THEN 'chat-' || number END AS thread_id,
    CASE
        WHEN lot < 2 THEN 'audit'
        WHEN lot < 200 AND tenant <> 'tenant-0' THEN 'intern'
        WHEN lot < 400 AND plan = 'pro' THEN 'billing'
        WHEN lot < 600 THEN 'support'
        ELSE 'shop'
    END AS agent
FROM generate_series(0, current_setting('bench.runs')::int / 4 - 1) AS number,
    LATERAL (SELECT CASE WHEN number % 50 = 1 THEN 0 ELSE pg_temp.draw(number, 1, 10000) END AS person) AS who,
    LATERAL (
        SELECT 'tenant-' || CASE WHEN person < 4900 THEN 0 ELSE 1 + person % 99 END AS tenant,
            'user-' || person AS user_name,
            CASE WHEN person % 3 = 2 THEN 'pro' ELSE 'free' END AS plan,
            pg_temp.draw(number, 2, 1000) AS lot
    ) AS details;

CREATE TEMPORARY TABLE conversations AS
SELECT drawn.*, metadata, labels, bits | pg_temp.trait('agent', agent) | pg_temp.trait('owner', owner) AS traits
FROM drawn,
    LATERAL (
        SELECT json_object_agg(name, value)::text AS metadata, bit_or(pg_temp.trait(name, value)) AS bits,
            array_agg(('x' || left(pg_temp.digest(name, value), 16))::bit(64)::bigint) AS labels
        FROM (
            VALUES ('plan', plan), ('order', number::text), ('priority', CASE WHEN plan = 'pro' THEN 'high' END),
                ('trial', CASE WHEN agent = 'intern' THEN 'yes' END)
        ) AS pairs (name, value)
        WHERE value IS NOT NULL
    ) AS tagged;

CREATE TEMPORARY VIEW past AS
SELECT conversations.*, serial, 'run_' || left(md5(serial::text), 24) AS id,
    now() - interval '1 minute' - interval '30 days' * (1 - serial / current_setting('bench.runs')::float) AS created_at,
    CASE
        WHEN pg_temp.draw(serial, 3, 100) < 2 AND agent <> 'intern' OR agent = 'audit' AND round = 0 THEN 'failed'
        WHEN pg_temp.draw(serial, 3, 100) = 2 THEN 'cancelled'
        ELSE 'completed'
    END AS status,
    200 + pg_temp.draw(serial, 4, 800) AS characters
FROM generate_series(0, 3) AS round,
    LATERAL (SELECT * FROM conversations OFFSET 0) AS conversations,
    LATERAL (SELECT round * (current_setting('bench.runs')::int / 4) + number AS serial) AS place;

INSERT INTO regie_runs (
    id, tenant, owner, user_name, key_id, agent, thread_id, background, store, status, stop_reason, error,
    created_at, started_at, ended_at, input_tokens, output_tokens, cache_creation_input_tokens,
    cache_read_input_tokens, cost_nanousd, estimated, retries, last_event, metadata, pending, decisions, timeline,
    output, text
)
SELECT id, tenant, owner, user_name, key_id, agent, thread_id, false, false, status,
    CASE WHEN status = 'completed' THEN 'end_turn' END, CASE WHEN status = 'failed' THEN 'budget_exceeded' END,
    created_at, created_at + interval '5 ms', created_at + interval '8 s', 2000, characters / 4, 0,
    0, 10000000 + characters * 6250, false, 0, characters / 17,
    metadata, '[]', '[]',
    '[[1800000000000,"queued",""],[1800000000005,"started",""],[1800000000006,"turn","1"],[1800000008000,"'
        || status || '",""]]',
    'null', substr(repeat('It costs 42 euros, and is in stock. ', 28), 1, characters)
FROM past;

INSERT INTO regie_labels (run_id, label, tenant, created_at, traits)
SELECT id, unnest(labels), tenant, created_at,
    traits | CASE status
        WHEN 'failed' THEN pg_temp.trait('status', 'failed')
        WHEN 'cancelled' THEN pg_temp.trait('status', 'cancelled')
        ELSE 0
    END
FROM past;

INSERT INTO regie_threads (thread, tenant, owner, user_name, thread_id, agent, title, created_at, updated_at)
SELECT pg_temp.digest(owner, thread_id), tenant, owner, user_name, thread_id, agent,
    'What does this cost, and is it in stock?', created_at - interval '22.5 days', created_at + interval '8 s'
FROM past
WHERE thread_id IS NOT NULL AND serial >= current_setting('bench.runs')::int / 4 * 3;

INSERT INTO regie_usage (
    day, tenant, owner, key_id, user_name, runs, estimates, input_tokens, output_tokens,
    cache_creation_input_tokens, cache_read_input_tokens, cost_nanousd
)
SELECT (created_at AT TIME ZONE 'UTC')::date AS day, tenant, owner, key_id, user_name, count(*), 0,
    sum(input_tokens), sum(output_tokens), 0, 0, sum(cost_nanousd)
FROM regie_runs
GROUP BY day, owner, tenant, key_id, user_name
ORDER BY day;
