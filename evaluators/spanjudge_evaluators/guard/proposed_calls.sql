-- The calls in a request to the guard, with the columns of session_calls.sql that rules read. It holds the whole past.
SELECT name, agent, arguments::JSON AS arguments, succeeded, recalled, proposed, true AS complete, true AS past_seen
FROM (
    SELECT unnest(from_json($1::VARCHAR, '[{
        "name": "VARCHAR", "agent": "VARCHAR", "arguments": "VARCHAR",
        "succeeded": "BOOLEAN", "recalled": "BOOLEAN", "proposed": "BOOLEAN"
    }]'), max_depth := 2)
)
