import json
import pickle
from base64 import b64encode

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanjudge_collector import files
from spanjudge_collector.sanitizers.sanitizer import Sanitizer
from spanjudge_collector.sanitizers.settings import SanitizeSettings
from spanjudge_storage.errors import SpanjudgeError
from spanjudge_storage.settings import parse
from spanjudge_storage.telemetry import Event, Link, LogRecord, Origin, Span, Telemetry
from tests.support import CAPTURES

# Put together here, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj-4fT9xQ2mZ8rL1vB7nK3dW6yH"
OTHER_KEY = "ghp" + "_" + "a1B2c3D4e5" * 4
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIEowIBAAKCAQEA7x\nq9Zr/3+kLm0=\n-----END RSA PRIVATE KEY-----"
PERSONAL = {"emails": "mask", "cards": "mask", "phones": "pseudonymise"}


def sanitizer(secret=b"one", **settings):
    return Sanitizer(parse(SanitizeSettings, settings, "sanitize"), secret)


DEFAULT = sanitizer()
STRICT = sanitizer(**PERSONAL, patterns=[{"name": "staff", "pattern": r"EMP-\d{4}|\d{7}"}], keys={"user*": "mask"})


def span(attributes, **more):
    return Span("a" * 32, "b" * 16, None, more.pop("name", "chat"), 1, 2, attributes, Origin(), **more)


def kept(clean, attributes):
    return clean(Telemetry([span(attributes)])).spans[0].attributes


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("the key is {}.", KEY),
        ("line\\n{}", KEY),
        ("{}", OTHER_KEY),
        ("aws {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("https://maps.example/v1?key={}&q=x", "AIza" + "Sy0" * 12),
        ("{}", "xoxb" + "-1234567890-abcDEF123456"),
        ("jwt {}", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjMifQ.c2ln-_"),
        ("curl -H 'Authorization: Bearer {}' x", "0f9e8d7c6b5a4f3e/+="),
        ("Authorization: Basic {}", b64encode(b"ada:swordfish").decode()),
        ("here:\n{}\nthanks", PEM),
        ("cut short: {}", PEM[:50]),
        ("postgres://app:{}@db.internal/orders", "swordfish"),
        ("export DB_PASSWORD={}\nls", "swordfish"),
        ("GET /login?user=ada&password={}&next=/", "swordfish"),
        ("mysql --password={} orders", "swordfish"),
        ("password: {}", "hunter22"),
        ("token={}", "9f8e7d6c/5b4a3928+1706ab"),
        ("{{'csrfToken': 'Bearer {}'}}", "9f8e7d6c/5b4a3928+1706ab"),
        ("API key: {}", "9f8e7d6c5b4a39281706"),
        ("{{'client_secret': '{}', 'n': 1}}", "two words"),
        ('{{"api_key": "{}", "cut": "sh', "plain"),
        ('headers["X-Api-Key"] = "{}"', "plain"),
        ("\x1b[1;31m{}\x1b[0m", KEY),
        ("?h=Authorization%3A%20Bearer%20{}&x", "0f9e8d7c6b5a4f3e%2F0"),
        ("mysql --password {} orders", "hunter22"),
        ("deploy --api-key '{}'", "9f8e7d6c5b4a"),
        ("curl -s -u 'ada:{}' https://a.example", "swordfish"),
        ("Server=db;Uid=sa;Pwd={};", "swordfish"),
        ('<wsse:Password Type="text">{}</wsse:Password>', "two words"),
        ("https://a.example/v1?key={}&q=x", "9f8e7d6c5b4a39281706abcd"),
        ("https://a.example/f.pdf?se=1&sig={}", "k3Jx9Qm2Zr8Lw1vB%2B7nK3dW6yH%3D"),
        ("https://hooks.slack" + ".com/services/T0/B0/{}", "k3Jx9Qm2Zr8Lw1vB7nK3dW6y"),
        ('[{{"name": "DB_PASSWORD", "value": "{}"}}, {{"name": "HOST", "value": "db"}}]', "swordfish"),
    ],
)
@pytest.mark.parametrize("layers", [0, 1, 3])
def test_a_credential_gets_the_same_marker_under_any_layers_of_json(form, secret, layers):
    text = plain = form.format(secret)
    for _ in range(layers):
        text = json.dumps({"content": [text]})
    assert not DEFAULT.finds_nothing_in(orjson.dumps(text))
    clean = DEFAULT.text(text)
    assert DEFAULT.text(clean) == clean
    for _ in range(layers):
        [clean] = json.loads(clean)["content"]
    before, after = plain.split(secret)
    assert clean == before + clean[len(before) :][:25] + after == DEFAULT.text(plain)
    assert clean[len(before) :].startswith("[credential#")


@pytest.mark.parametrize(
    "text",
    [
        "Enter your password: then press enter. Password: required.",
        "connect(password=password, api_key=settings.api_key, secret=os.environ['S3'], token=get1())",
        'api_key="${API_KEY}" password="<your password>"',
        "the bearer responsibilities of task-5f2b7c1e-9a44-4c1d-8e3b-2f6a7d9c0b11",
        "the --password option, docker run -u 1000:1000, curl -u ada:$PASSWORD",
        "A=1;PWD=/home <password> then <b>x</b>",
        "https://a.example/?key=reports-2027-quarter-1-summary&a=1 /get?key=0123456789abcdef01234567.pdf",
        '[{"name": "password"}, {"value": "a"}, {"name": "password", "value": {"type": "string"}}]',
        "pip install sk-learn-compatible-estimators",
        '{"max_tokens": 512, "token": "Hello", "next_page_token": "Cg0I1aBcDeFgHiJkLmNoPqRsTuV"}',
        '{"properties": {"password": {"type": "string", "description": "The new one"}}, "required": ["password"]}',
        '{"prior_authorization": "approved", "cookie": "chocolate", "password": null, "secret": true, "n": 1.50}',
        "http://localhost:8080/a@b and ada@example.com, 4242 4242 4242 4242",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert DEFAULT.text(text) == text


def test_the_captures_are_left_alone():
    sources = files.find([str(path) for path in sorted(CAPTURES.rglob("*.otlp*"))])
    assert len(sources) >= 85
    for telemetry in (piece.decode() for source in sources for piece in files.read(source)):
        assert DEFAULT(telemetry) == telemetry


def test_every_place_that_holds_text_is_sanitized():
    deep = {"list": [{"bytes": b"\xff" + KEY.encode(), KEY: [KEY]}], "text": KEY}
    origin = Origin(deep, KEY, KEY, deep, KEY, KEY)
    events, links = [Event(KEY, 1, deep)], [Link("c" * 32, "d" * 16, deep, KEY)]
    whole = span(deep, name=KEY, status_message=KEY, trace_state=KEY, events=events, links=links)
    whole.origin = origin
    telemetry = Telemetry([whole], [LogRecord(None, None, KEY, 1, 1, deep, deep, origin, 0, KEY)], [KEY])
    given_before = repr(telemetry)
    clean = repr(pickle.loads(pickle.dumps(DEFAULT))(telemetry))
    assert clean == given_before.replace(KEY, DEFAULT.text(KEY))
    assert repr(telemetry) == given_before


def test_a_value_is_a_credential_by_its_key():
    marker = DEFAULT.text("PASSWORD=1234").removeprefix("PASSWORD=")
    assert kept(
        DEFAULT,
        {
            "http.request.header.authorization": ["Bearer 1234"],
            "db.password": 1234,
            "arguments": '{"login": {"newPassword":1234, "x": 1e2}, "X-API-KEY": ["1234"]}',
            "gen_ai.usage.input_tokens": 1234,
        },
    ) == {
        "http.request.header.authorization": [f"Bearer {marker}"],
        "db.password": marker,
        "arguments": f'{{"login": {{"newPassword":"{marker}", "x": 1e2}}, "X-API-KEY": ["{marker}"]}}',
        "gen_ai.usage.input_tokens": 1234,
    }


@pytest.mark.parametrize("spelled", [lambda value: value, json.dumps], ids=["nested", "as text"])
@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("body", {"secret": {"kind": "kept", "value": "plain"}}, True),
        ("body", {"secret": {"kind": "plain"}}, False),
        ("body", {"dob": {"day": "plain", "more": [{"year": "plain"}]}, "kind": "kept"}, True),
        ("body", {"user": {"kind": "kept", "home": {"town": "plain"}}}, True),
        ("user", {"kind": "kept", "home": [{"town": "plain"}]}, True),
        ("body", {"shop": {"home": {"town": "plain"}}, "user": {"town": "plain"}}, False),
        ("body", {"properties": {"dob": {"day": "plain"}}}, True),
        ("body", {"note": 'Found: {"DOB": "plain", "kind": "kept"}'}, True),
        ("body", {"note": "{'dob': 'plain', 'kind': 'kept'}"}, True),
        ("body", {"note": '{"kind": "kept", "dob": "plain'}, True),
        ("body", {"note": "Her dob: plain"}, False),
        ("tools", {"properties": {"dob": {"type": "plain"}}}, False),
    ],
)
def test_a_name_reaches_into_the_object_under_it(name, value, hidden, spelled):
    clean = sanitizer(keys={"dob": "redact", "user.home.town": "pseudonymise"})
    once = kept(clean, {name: spelled(value)})
    assert ("plain" not in str(once), str(once).count("kept")) == (hidden, str(value).count("kept"))
    assert kept(clean, once) == once


def test_the_quick_scan_notices_a_credential_in_a_member_called_value():
    assert not DEFAULT.finds_nothing_in(b'{"secret":{"kind":"a","value":"plain"}}')
    assert DEFAULT.finds_nothing_in(b'{"password":{"type":"string"},"value":1}')


def test_a_value_is_a_credential_by_the_name_beside_it():
    pairs = [{"key": "X-Api-Key", "value": "plain"}, {"key": "Accept", "value": "plain"}]
    clean = DEFAULT.value(pairs)
    assert [each["value"] for each in clean] == [DEFAULT.value("plain", "api_key"), "plain"] != ["plain", "plain"]
    assert json.loads(DEFAULT.text(json.dumps(pairs))) == clean


def test_escapes_that_other_encoders_write_hide_nothing():
    for text in ('{"a": "PASSWORD\\u003dswordfish"}', '{"a": "redis:\\/\\/:swordfish@cache"}'):
        assert not DEFAULT.finds_nothing_in(orjson.dumps(text))
        assert "swordfish" not in DEFAULT.text(text)


def test_only_digests_of_what_can_be_guessed_differ_between_stores(monkeypatch):
    elsewhere = sanitizer(b"two", **PERSONAL)
    assert DEFAULT.text(KEY) == elsewhere.text(KEY) != DEFAULT.text(KEY + "x")
    for text in ("PASSWORD=swordfish", "ada@example.com", "Authorization: Basic YWRhOnN3b3JkZmlzaDEyMzQ1Njc4"):
        assert text != STRICT.text(text) != elsewhere.text(text) != text
    with pytest.raises(SpanjudgeError, match="set SHARED to at least 16"):
        sanitizer(secret_env="SHARED")
    monkeypatch.setenv("SHARED", "0123456789abcdef")
    assert len({sanitizer(each, secret_env="SHARED").text("PASSWORD=x") for each in (b"one", b"two")}) == 1


@pytest.mark.parametrize(
    ("spellings", "start"),
    [
        (["ada.l+x@example.com", "Ada.L+x@Example.COM"], "[email:*example.com#"),
        (["4242424242424242", "4242 4242 4242 4242", "4242-4242-4242-4242"], "[card:*4242#"),
        (["378282246310005", "3782 822463 10005"], "[card:*0005#"),
        (["(415) 555-0132", "415-555-0132", "415.555.0132"], "[phone#"),
        (["+44 20 7946 0958", "+442079460958"], "[phone#"),
        (["EMP-0042"], "[staff#"),
    ],
)
def test_personal_data_on_request(spellings, start):
    [clean] = {STRICT.text(f"Use {each}.") for each in spellings}
    assert clean.startswith(f"Use {start}") and clean.endswith("].")


def test_ids_times_and_amounts_are_not_personal_data():
    text = "4242424242424241 0.4242424242424242 ord-4242424242424242 1798000000000 2027-01-02 10:00:00+0100 10.0.0.1"
    assert sanitizer(**PERSONAL).text(text) == text


def test_a_card_is_found_after_other_digits():
    assert sanitizer(cards="redact").text("in 2027 4242 4242 4242 4242") == "in 2027 __REDACTED__"


def test_a_card_that_is_a_number_becomes_a_string():
    marker = STRICT.text("4242424242424242")
    assert kept(STRICT, {"n": 4242424242424242, "j": "[4242424242424242]"}) == {"n": marker, "j": f'["{marker}"]'}


def test_a_users_pattern_can_redact_a_group_or_a_whole_value():
    patterns = [
        {"name": "born", "pattern": r"born (\d{4})", "action": "redact"},
        {"name": "name", "pattern": "^Zoë$", "action": "redact"},
    ]
    clean = sanitizer(patterns=patterns).text(json.dumps(["born 1815", "Zoë", "Zoë B"]))
    assert json.loads(clean) == ["born __REDACTED__", "__REDACTED__", "Zoë B"]


def test_reshaping():
    clean = sanitizer(
        drop=["HTTP.*"], rename={"conv": "session.id", "pw": "password"}, truncate={"doc*": 30}, keys={"ssn": "redact"}
    )
    once = kept(
        clean, {"http.url": "x", "conv": "c", "pw": "x", "docs": ["é" * 31, f"see then {KEY}"], "a": '{"ssn":7}'}
    )
    assert once == {
        "session.id": "c",
        "password": DEFAULT.value("x", "password"),
        "docs": ["é" * 30 + "...[truncated]", "see then ...[truncated]"],
        "a": '{"ssn":"__REDACTED__"}',
    }
    assert kept(clean, once) == once
    assert not clean.finds_nothing_in(b"{}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patterns": [{"name": "x", "pattern": "(?<=a)b"}]}, r"patterns\[0\].pattern: not an RE2 pattern"),
        ({"patterns": [{"name": "x", "pattern": "a*"}]}, "matches empty text"),
        ({"rename": {"a": "b", "b": "c"}}, "'b' as both"),
        ({"emails": "hide"}, r"^sanitize: emails: Input should be 'redact', 'mask', 'pseudonymise' or 'keep'$"),
        ({"email": "mask"}, "nearest valid name is 'emails'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SpanjudgeError, match=message):
        sanitizer(**settings)


PIECES = [KEY, PEM, "password", "user", "Bearer ", "a@b.co", "4242424242424242", "+14155550132", "EMP-1234", "x9y8z7w6"]
PIECES += ["name", "value", "--password ", "curl -u a:", ";Pwd=", "<secret>", "</secret>", "?key="]
texts = st.lists(st.sampled_from([*PIECES, *" \n\t\"'\\:=,{}[]/é-.1"]), max_size=10).map(lambda each: "".join(each))
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@given(values, st.sampled_from([DEFAULT, STRICT, sanitizer(**PERSONAL), sanitizer(credentials="redact")]))
def test_json_stays_json_a_second_pass_changes_nothing_and_the_scan_misses_nothing(value, clean):
    text = json.dumps(value)
    once = clean.text(text)
    if isinstance(value, str | list | dict):
        json.loads(once)
    assert clean.text(once) == once
    assert clean.value(clean.value(value)) == clean.value(value)
    if once != text or clean.value(value) != value:
        assert not clean.finds_nothing_in(text.encode())
        assert not clean.finds_nothing_in(orjson.dumps(text))


def test_a_short_value_under_a_name_that_ends_in_token_is_no_sign():
    assert DEFAULT.finds_nothing_in(b'{"time_to_first_token":35,"stop_token":"[END]"}')
    assert not DEFAULT.finds_nothing_in(b'{"token":["short","9f8e7d6c5b4a39281706abcd"]}')


def test_hostile_text_is_handled_in_linear_time():
    for text in (
        "password=" * 20_000,
        "[" * 100_000 + KEY,
        '"' + "\\" * 200_000 + KEY,
        PEM[:50] * 5000,
    ):
        assert KEY not in STRICT.text(text)
