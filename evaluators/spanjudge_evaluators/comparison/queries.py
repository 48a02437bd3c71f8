"""The SQL of a comparison: one query, which reads each table once and gives a few rows however large the slices are."""

from spanjudge_evaluators.live.rates import NEGLIGIBLE, STANDING

EXAMPLES = 3
KINDS = ("pass_rate", "undecided", "tool_use", "tool_failure")


def comparison(base: str, candidate: str, shared: str) -> str:
    """One row with the lists `traffic`, `coverage` and `rates`. `side` is 0 for the base and 1 for the candidate."""
    return f"""
    WITH marked AS MATERIALIZED (
        SELECT interaction_id, session_id, service, started_at, ended_at, input_tokens, output_tokens, cost,
               complete AND calls_known AS calls_seen,
               coalesce({base} AND {shared}, false) AS in_base,
               coalesce({candidate} AND {shared}, false) AS in_candidate
        FROM interactions
    ), {_SUBJECTS}, {_RESULTS}, {_CALLS}, rates AS ({_RATES})
    SELECT (SELECT list(each) FROM ({_TRAFFIC}) AS each) AS traffic,
           (SELECT list(each) FROM ({_COVERAGE}) AS each) AS coverage,
           (SELECT list(each) FROM ({_WITH_EXAMPLES}) AS each) AS rates
    """


# A subject is an interaction or a `whole` session, which counts on a side only when all of its turns are there.
# `place` numbers the subjects by time, since numbers are quicker than ids to group and to compare.
# A `cluster` is a session, or an interaction that has none.
_SUBJECTS = """
subjects AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY started_at, id) AS place FROM (
        SELECT interaction_id AS id, false AS whole, NULL AS service, in_candidate::INT AS side, started_at, calls_seen,
               CASE WHEN session_id IS NULL THEN hash(interaction_id) ELSE hash(service, session_id) END AS cluster
        FROM marked WHERE in_base OR in_candidate
        UNION ALL
        SELECT session_id, true, service, bool_and(in_candidate)::INT, max(started_at), NULL, hash(service, session_id)
        FROM marked WHERE session_id IN (SELECT session_id FROM scores WHERE interaction_id IS NULL)
        GROUP BY session_id, service HAVING bool_and(in_base) OR bool_and(in_candidate)
    )
)"""

_RESULTS = f"""
results AS MATERIALIZED (
    SELECT side, cluster, place, whole, evaluator, version, outcome, score, {STANDING} AS standing,
           if(standing = 'settled' AND outcome IN ('pass', 'fail'), id, NULL) AS id
    FROM scores JOIN subjects
      ON coalesce(interaction_id, session_id) = id AND (interaction_id IS NULL) = whole
     AND if(interaction_id IS NULL, scores.service, NULL) IS NOT DISTINCT FROM subjects.service
    WHERE len($evaluators::VARCHAR[]) = 0 OR list_contains($evaluators::VARCHAR[], evaluator)
), tallies AS MATERIALIZED (
    SELECT evaluator, side, outcome, standing, version, whole,
           count(*) AS n, count(score) AS scored, sum(score) AS total
    FROM results GROUP BY ALL
)"""

_CALLS = """
calls AS MATERIALIZED (
    SELECT name, side, cluster, place, calls_seen, count(*) FILTER (failed) AS failures, count(failed) AS ended
    FROM tool_calls JOIN subjects ON interaction_id = id AND NOT whole WHERE name IS NOT NULL GROUP BY ALL
), sizes AS MATERIALIZED (SELECT side, cluster, count(*) AS n FROM subjects WHERE calls_seen GROUP BY side, cluster)"""

_TRAFFIC = """
    SELECT in_candidate::INT AS side, count(*) AS interactions,
           count(DISTINCT if(session_id IS NULL, hash(interaction_id), hash(service, session_id))) AS sessions,
           count(*) FILTER (calls_seen) AS with_calls_known,
           median(epoch(ended_at) - epoch(started_at)) AS median_seconds,
           avg(input_tokens + output_tokens) AS mean_tokens, avg(cost) AS mean_cost,
           count(*) FILTER (in_base AND in_candidate) AS in_both
    FROM marked WHERE in_base OR in_candidate GROUP BY side
"""

_DECIDED = "outcome IN ('pass', 'fail')"
_UNDECIDED = "outcome IN ('abstain', 'error')"

_COVERAGE = f"""
    FROM (
        SELECT evaluator, side, list({{'outcome': outcome, 'results': n}}) AS outcomes, bool_or(whole) AS of_sessions,
               list(version) FILTER ({_DECIDED}) AS versions,
               sum(total) FILTER ({_DECIDED}) / sum(scored) FILTER ({_DECIDED}) AS mean_score
        FROM tallies GROUP BY evaluator, side
    ) JOIN (
        SELECT evaluator, side, count(DISTINCT place) AS subjects FROM results GROUP BY evaluator, side
    ) USING (evaluator, side)
"""

# The fields of `statistics.Clusters`, from a row for each cluster with k hits among n.
_SUMS = "[count(*), sum(k), sum(n), sum(k * k), sum(k * n), sum(n * n)]::BIGINT[] AS sums"
_LATEST = f"max(example, {EXAMPLES}) FILTER (example IS NOT NULL) AS latest"


def _rates(kind: str, source: str, name: str, hits: str, among: str, notable: str) -> str:
    return f"""
    SELECT '{kind}' AS kind, name, side, {_SUMS}, {_LATEST} FROM (
        SELECT {name} AS name, side, sum({hits})::BIGINT AS k, sum({among})::BIGINT AS n,
               max(if({notable}, place, NULL)) AS example
        FROM {source} GROUP BY {name}, side, cluster
    ) GROUP BY name, side"""


# The test needs whole results. So in place of `Results.tally`'s weights, those that SQL settled alone are thinned to
# the share that the judge has seen of the others.
_EVENLY_JUDGED = f"""
    results JOIN (
        SELECT evaluator, side, sum(if({_DECIDED}, n, 0)) AS decided, sum(if(standing = 'judged', n, 0)) AS judged,
               sum(if(standing = 'unjudged', n, 0)) AS unjudged,
               if(unjudged <= {NEGLIGIBLE} * decided, NULL, judged / (judged + unjudged)) AS kept
        FROM tallies GROUP BY evaluator, side
    ) USING (evaluator, side)
    WHERE {_DECIDED} AND CASE WHEN kept IS NULL OR standing = 'judged' THEN true
                              ELSE standing = 'settled' AND md5_number_lower(id) / 2 ** 64 < kept END"""
_EVER_UNDECIDED = (
    f"results WHERE outcome <> 'not_applicable' AND evaluator IN (SELECT evaluator FROM tallies WHERE {_UNDECIDED})"
)
_EVER_FAILED = "calls WHERE ended > 0 AND name IN (SELECT name FROM calls WHERE failures > 0)"

# Clusters that never call a tool add only to the sums of n, so they are counted once for all tools.
_TOOL_USE = f"""(
    WITH totals AS (SELECT side, count(*) AS groups, sum(n) AS total, sum(n * n) AS squares FROM sizes GROUP BY side),
    uses AS (
        SELECT name, side, cluster, count(*) AS k, max(place) AS example
        FROM calls WHERE calls_seen GROUP BY name, side, cluster
    ), used AS (
        SELECT name, side, sum(k) AS k, sum(k * k) AS kk, sum(k * n) AS kn, {_LATEST}
        FROM uses JOIN sizes USING (side, cluster) GROUP BY name, side
    )
    SELECT 'tool_use', name, side,
           [groups, coalesce(k, 0), total, coalesce(kk, 0), coalesce(kn, 0), squares]::BIGINT[], latest
    FROM (SELECT DISTINCT name FROM used) CROSS JOIN totals LEFT JOIN used USING (name, side)
)"""

_RATES = " UNION ALL ".join(
    [
        _rates("pass_rate", _EVENLY_JUDGED, "evaluator", "(outcome = 'pass')::INT", "1", "outcome = 'fail'"),
        _rates("undecided", _EVER_UNDECIDED, "evaluator", f"({_UNDECIDED})::INT", "1", _UNDECIDED),
        _TOOL_USE,
        _rates("tool_failure", _EVER_FAILED, "name", "failures", "ended", "failures > 0"),
    ]
)

_WITH_EXAMPLES = """
    SELECT kind, name, side, sums, examples FROM rates LEFT JOIN (
        SELECT kind, name, side, list(id ORDER BY place DESC) AS examples
        FROM (SELECT kind, name, side, unnest(latest) AS place FROM rates)
        JOIN subjects USING (place, side) GROUP BY ALL
    ) USING (kind, name, side)
"""
