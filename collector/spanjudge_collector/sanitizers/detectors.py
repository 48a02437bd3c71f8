"""What sensitive text looks like. Every pattern is RE2, so a scan takes linear time whatever the text holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from spanjudge_collector.sanitizers.settings import Pattern

Check = Callable[[bytes, int, int], bool]
"""Given a text and the bounds of a match in it, whether the match is what was sought."""


@dataclass(frozen=True)
class Detector:
    """`pattern` finds a value in plain text: its first group that takes part, or else the whole match.

    `sign` matches wherever `pattern` and `check` would, however many layers of JSON escaping lie over the text, and
    whatever stands before and after. Text without a sign is never looked at again.
    """

    kind: str
    pattern: str
    sign: str
    check: Check = lambda text, start, end: True
    guessable: bool = False
    """Whether a value may be guessed, however random it looks."""


_ISSUED = "|".join(
    (
        r"sk-[A-Za-z0-9_-]{20,}",  # OpenAI, Anthropic, OpenRouter, Langfuse and others
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",  # Stripe
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
        r"AIza[A-Za-z0-9_-]{35,}|ya29\.[A-Za-z0-9_-]{20,}|GOCSPX-[A-Za-z0-9_-]{20,}",  # Google
        r"gh[opsur]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{22,}|glpat-[A-Za-z0-9_-]{20,}",
        r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}",  # Slack
        r"(?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{30,}",
        r"(?:nvapi|tvly|pypi)-[A-Za-z0-9_-]{30,}|lsv2_[a-z]{2}_[A-Za-z0-9_]{30,}",
        r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",  # SendGrid
        r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",  # JSON Web Tokens
    )
)
# Text that is JSON in part, or cut short, still has its escapes: a word may follow `\n`, a URL's `%20`, or a
# terminal's colour code.
_WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|\[[0-9;]*m)"
_GAP = r"(?:\s|\\+[nrt])*"
_QUOTE = r"""\\*["']"""
_SECRET_NAME = (
    r"password|passwd|passphrase|secret|(?:api|secret|private|access|account|subscription)[-_. ]?key"
    r"|(?:access|refresh|auth|api|bearer|session|security|private|bot)[-_.]?token"
)
_SCHEME = r"(?i:bearer|basic|token) +"
_SURE_NAME = rf"(?i:{_SECRET_NAME}|authorization|cookie)"
_NAME = rf"(?:{_SURE_NAME}|(?i:token))"
# A mere `token`, as in `time_to_first_token`, names a credential only before a long value, or a list that may hold one.
_TOKEN_VALUE = rf"(?:\[|(?:{_QUOTE})?(?:{_SCHEME})?[\w.~+/=\\-]{{20}})"
_ASSIGNED = rf"{_GAP}[:=]{_GAP}"
_QUERY_KEY = r"[?&](?i:key|sig|(?:x-amz-|x-goog-)?signature)="
_USER_OPTION = rf" (?:-u|--user) +(?:{_QUOTE})?[^\s:]*:"
_PEM = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_PEM_BREAK = r"(?:\r?\n[ \t]*|\\+[rn])"

_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME}|(?:^|[^\w -]|proxy[-_]|http_)authorization)\Z".encode(), re.I)
_TOKEN_KEY = re.compile(rb"(?<!page)(?<!page_)(?<!next)(?<!next_)(?<!continuation_)token\Z", re.I)
_KEY_BEFORE = re.compile(rb"""([\w.-]+(?: key)?)[\\"'\] \t]*[:=][\\"' \t]*(?:[A-Za-z]+ +)?\Z""", re.I)
_RANDOM = re.compile(rb"(?=\D*\d)[\w.~+/=-]{24,}")
_ISSUED_VALUE = re.compile(_ISSUED.encode())
_PLACEHOLDER = re.compile(rb"\$\{?[A-Z_]+\}?|\{\{?[\w. ]*\}\}?|<[\w -]*>|\*+|\.+|\[REDACTED\]|None|null|\s*")

SCHEME = re.compile(_SCHEME.encode())


def is_credential(key: bytes, value: bytes) -> bool:
    """Whether a value is a credential by virtue of the name that it stands under."""
    key = key[-64:]
    if _SECRET_KEY.search(key):
        return not _PLACEHOLDER.fullmatch(value)
    if key.lower().endswith(b"cookie"):
        return b"=" in value
    return bool(_TOKEN_KEY.search(key) and _RANDOM.fullmatch(value))


def may_name_credential(key: bytes) -> bool:
    return is_credential(key, b"0=" * 12)


def is_unguessable(value: bytes) -> bool:
    """Whether a machine made the value, so that a digest of it gives nothing away even without a key."""
    return bool(_RANDOM.fullmatch(value) or _ISSUED_VALUE.fullmatch(value)) or value.startswith(b"-----BEGIN")


def _not_words(text: bytes, start: int, end: int) -> bool:
    """Passes over prose and slugs, such as `bearer responsibilities` and `sk-learn-compatible-estimators`."""
    return not re.fullmatch(rb"[A-Z]?[a-z]{1,17}(?:[-_/.][a-z]{1,17})*\.?", text[start:end])


def _key_before(text: bytes, start: int) -> re.Match[bytes] | None:
    return _KEY_BEFORE.search(text, max(0, start - 96), start)


def _named_and_quoted(text: bytes, start: int, end: int) -> bool:
    before = _key_before(text, start)
    return bool(before and is_credential(before[1], text[start:end]))


def _named_and_bare(text: bytes, start: int, end: int) -> bool:
    """`password: see below` and `password=user.password` hold none; `PASSWORD=swordfish` and a URL's query do."""
    before, value = _key_before(text, start), text[start:end]
    if not before or not is_credential(before[1], value) or text[end : end + 1] in (b"(", b"["):
        return False
    setting = before[1].isupper() or before[1].startswith(b"--") or text[before.start() - 1] in b"?&;"
    if setting and text[start - 1 : start] == b"=":
        return True
    return _unlike_a_word(value)


def _follows_option(text: bytes, start: int, end: int) -> bool:
    """`--password hunter22` holds one, and `the --password option` none."""
    option, value = text[max(0, start - 96) : start].rstrip(b"\\\"' "), text[start:end]
    return is_credential(option, value) and _unlike_a_word(value)


def _unlike_a_word(value: bytes) -> bool:
    return len(value) >= 6 and bool(re.search(rb"[\d!@#$%^*+]\w|\w\d", value) or re.fullmatch(rb"[A-Za-z]{20,}", value))


def _filled_in(text: bytes, start: int, end: int) -> bool:
    return not _PLACEHOLDER.fullmatch(text[start:end])


def _is_random(text: bytes, start: int, end: int) -> bool:
    """False for a path or a file's name, as in `?key=reports/2027/summary.pdf`."""
    goes_on = re.match(rb"/|\.\w", text[end : end + 2])
    return not goes_on and any(not run.isalpha() for run in re.findall(rb"[A-Za-z0-9]{12,}", text[start:end]))


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """False for digits that are part of an id, a decimal or a longer number."""
    before, after = text[max(0, start - 2) : start], text[end : end + 2]
    joined = re.search(rb"(?:\w|\w-|\d\.)\Z", before) and not re.fullmatch(rb"\\[nrt]", before)
    return not joined and not re.match(rb"\w|-\w|\.\d", after)


def _is_card(text: bytes, start: int, end: int) -> bool:
    digits = [byte - 48 for byte in reversed(text[start:end]) if byte >= 48]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0 and _stands_alone(text, start, end)


_CARDS = (
    r"[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5}"
    r"|(?:4\d{12}(?:\d{3}){0,2}|(?:2[2-7]|5[0-8]|6\d)\d{14}(?:\d{3})?|3\d{13,15})\b"
)
_PHONE = (
    r"\+[1-9](?:[ .-]?\(?\d\)?){7,14}|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|0\d{2,4} \d{3,4} ?\d{3,4}"
)
_LETTER = r"A-Za-z0-9\x{C0}-\x{24F}"

CREDENTIALS = (
    Detector(
        "credential",
        rf"-----BEGIN {_PEM}(?:(?:[^-]|--?[^-])*-----END {_PEM}|(?:{_PEM_BREAK}+[A-Za-z0-9+/=]+)+)",
        r"PRIVATE KEY(?: BLOCK)?-----",
    ),
    Detector("credential", rf"{_WORD_START}({_ISSUED})", re.sub(r"\{\d\d,?\}", "{10}", _ISSUED), _not_words),
    Detector(
        "credential",
        rf"{_WORD_START}(?i:bearer)(?: +|%20)([\w.~+/%-]{{11,}}[\w~+/-]=*)",
        r"(?i:bearer)(?: +|%20)[\w.~+/%\\-]{12}",
        _not_words,
    ),
    Detector(
        "credential",
        rf"(?i:authorization)(?:{_QUOTE})?\s*[:=,]\s*(?:{_QUOTE})?(?i:basic) +([A-Za-z0-9+/]{{4,}}=*)",
        rf"(?i:authorization)(?:{_QUOTE})?{_GAP}[:=,]{_GAP}(?:{_QUOTE})?(?i:basic) ",
        guessable=True,
    ),
    Detector("credential", r"""://[^\s:/@"'\\]*:([^\s/@"'\\]+)@""", r""":\\*/\\*/[^\s:/@"']*:[^\s/@"']+@"""),
    Detector(
        "credential",
        rf"""{_NAME}(?:{_QUOTE})?\]?[ \t]*[:=][ \t]*"""
        rf"""(?:\\*"(?:{_SCHEME})?((?:[^"\\\n]|\\[^"\\\n])+)|\\*'(?:{_SCHEME})?((?:[^'"\\\n]|\\[^'"\\\n])+))""",
        # This is also the sign of a credential that is known by its key alone: anything but an object may follow.
        rf"{_SURE_NAME}(?:{_QUOTE})?\]?{_ASSIGNED}[^\s{{]|(?i:token)(?:{_QUOTE})?\]?{_ASSIGNED}{_TOKEN_VALUE}",
        _named_and_quoted,
    ),
    Detector(
        "credential",
        rf"""{_NAME}[ \t]*[:=][ \t]*(?:{_SCHEME})?([^\s"'`\\,;&()\[\]{{}}<>]*[^\s"'`\\,;&()\[\]{{}}<>.])""",
        rf"{_SURE_NAME}{_ASSIGNED}[^\s{{]|(?i:token){_ASSIGNED}{_TOKEN_VALUE}",
        _named_and_bare,
    ),
    Detector(
        "credential",
        rf"""--[\w-]*{_NAME} +(?:{_QUOTE})?([^\s"'`\\-][^\s"'`\\]*)""",
        rf"--[\w-]*{_NAME} ",
        _follows_option,
    ),
    Detector("credential", rf"""curl\b[^\n|;]*?{_USER_OPTION}([^\s"'`\\]+)""", _USER_OPTION, _filled_in),
    Detector("credential", r"""; ?(?i:pwd)=([^\s;"'\\/][^\s;"'\\]*)""", r"; ?(?i:pwd)=", _filled_in),
    Detector(
        "credential",
        rf"<[\w:-]*(?i:{_SECRET_NAME})(?: [^<>]*)?>([^<\n]+)</[\w:-]*(?i:{_SECRET_NAME})>",
        rf"(?i:{_SECRET_NAME})>",
        _filled_in,
    ),
    Detector("credential", rf"{_QUERY_KEY}([\w%+-]{{20,}}=*)", rf"{_QUERY_KEY}[\w%+-]{{20}}", _is_random),
    Detector("credential", r"hooks\.slack\.com/services/\w+/\w+/(\w{20,})", r"hooks\.slack\.com"),
)
EMAILS = (
    Detector(
        "email",
        rf"(?:\\[nrt])?([{_LETTER}][{_LETTER}._%+-]*@(?:[{_LETTER}-]+\.)+[A-Za-z]{{2,}})",
        rf"@[{_LETTER}\\-]+\.[{_LETTER}\\-]",
    ),
)
CARDS = (Detector("card", _CARDS, r"\d{13}|\d{4}[ -]\d{4,6}[ -]\d{4}", _is_card),)
PHONES = (Detector("phone", _PHONE, _PHONE, _stands_alone),)

NAMED_VALUE = rf"{_NAME}{_QUOTE}{_GAP}(?:,{_GAP}|:{_GAP}\{{[^{{}}]*){_QUOTE}value{_QUOTE}"
"""The sign of a credential in a member `value`, with its name beside it or on its object."""

ESCAPED_ASCII = r"\\u00[2-7]"
"""Some encoders write `=`, `+` or a quote this way, which would hide any sign."""


def of_pattern(pattern: Pattern) -> Detector:
    """Nothing is known of how a user's pattern fares under escaping, so any escape is a sign of it."""
    anchored = re.search(r"(?<!\[)\^|\$|\\[Az]", pattern.pattern)
    return Detector(pattern.name, pattern.pattern, "" if anchored else rf"\\|(?:{pattern.pattern})", guessable=True)


def of_key(glob: str) -> Detector:
    """A quoted name and its text or number, where they are not whole JSON: in prose, in a Python repr, or cut short."""
    name = re.escape(glob).replace(r"\*", r"[\w.-]*").replace(r"\?", r"[\w.-]")
    value = r"""\\*"((?:[^"\\\n]|\\[^"\\\n])+)|\\*'((?:[^'\\\n]|\\[^'\\\n])+)|(-?\d[\d.]*)"""
    return Detector("value", rf"{_QUOTE}(?i:{name}){_QUOTE}\s*:\s*(?:{value})", _sign_of_key(glob))


def _sign_of_key(glob: str) -> str:
    """The longest stretch of the glob that every matching key holds, and that JSON writes as it is.

    A dot may also stand for a step into an object.
    """
    stretches = re.findall(r"[\w.-]+", glob.partition("[")[0], re.ASCII)
    parts = map(re.escape, max(stretches, key=len, default="").split("."))
    return "(?i:" + rf"(?:\.|{_QUOTE}{_GAP}:(?s:.*))".join(parts) + ")"
