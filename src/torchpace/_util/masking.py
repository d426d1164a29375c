"""Masking secrets. Text passes through `masked` before it is stored or shown.

A secret is known by its shape, or by the name of the variable, option or key that holds it.
Machine learning has tokens and keys of its own, as in `--eos_token` and `--sort_key`. So the less
a name says, the more its value has to look like a secret.
"""

import copy
import hashlib
import html
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import cache, lru_cache, partial
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

T = TypeVar("T")
Span = tuple[int, int]
Change = Callable[[str, str, bool], str]
"""Takes the key or option that a string is the value of, the string, and whether it is a name."""

MASK = "***"
NAME_KEYS = ("name", "params")
"""The keys whose values identify a case."""
MIN_FRAGMENT = 8
"""So many characters before `...` identify a secret that was cut short."""

# TorchBench has models with names like hf_BertForMaskedLM.
_TOKENS = r"""(?x)
    hf_(?![A-Za-z0-9]*(?:For[A-Z][a-z]|Model)|(?:[A-Z][a-z]{2,}\d*)+\b)[A-Za-z0-9]{20,}
  | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,} | glpat-[\w-]{20,} | pypi-Ag[\w-]{20,}
  | npm_[A-Za-z0-9]{30,} | wandb_v1_\w{20,} | xox[abeprs]-[\w-]{10,} | dapi[0-9a-f]{32}
  | A[KS]IA[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | nvapi-[\w-]{20,}
  | sk-(?<![a-z]sk-)(?=[\w-]{,40}?[A-Za-z0-9]{16})[\w-]{20,}
  | eyJ[\w-]{8,400}\.eyJ[\w-]{8,}\.[\w-]*
  | -----BEGIN[A-Z ]*PRIVATE\ KEY-----(?s:.*?)(?:-----END[A-Z ]*-----|\Z)
"""
_URL_USER = r"""://([^\s/:"'<>]*)(?::([^\s/"<>]*))?@"""
_PASSWORD_WITH_SLASH = r"""://[^\s/:"'<>@\[]*:([^\s/"<>@]*/[^\s"<>@]*)@"""
_INDEX_PATH = r"""https?://[^\s/]+([^\s"'<>]*?(?:/t/[\w-]+|(?=/\+?simple(?![\w.-]))))"""
_INDEX_OPTION = r"""(?<!\S)-i +["']?(https?://[^\s"']+)"""
_LOGIN = r"""\blogin(?:["', ]+(?:-|https?:)[^\s"']+)*["', ]+([\w-]+)"""
_HEADER = (
    r"""(?i)(?:authorization\\?["']?[:=] *\\?["']?(?:[a-z]+ +)?|bearer +(?!auth))([\w.~+/=*-]+)"""
)
_USER_OPTION = r"""(?<!\S)(?:-u|--user)[ =]["']?[\w.@-]+:([^\s"']+)"""
_NAME = r"""(?<![\w.-])([\w.-]{3,80})(\\?["']? *[:=](?![:=]) *|["'], (?=["'])| +)"""
_VALUE = r"""(\\?["'])(.{,4096}?)\1|()([^\s"'`\\&;,|<>()\[\]{}]{1,4096})"""
_COMMIT = "[0-9a-f]{40}"
_ASSIGNMENT = r"(-[\w.-]+)=(\S*|(?:(?! -).)*)|\+*([\w.]+)=([^\s=]\S*[^\s,;)])"

_remembered: set[str] = set()
_told_apart: set[str] = set()
"""Secrets that are all that distinguishes two commands, or two values of the matrix."""

# These match the end of a name in snake case.
_PASSWORD = r"(password|passwd|passphrase|(?<![a-z])secret)"
_SERVICES = "api|access|secret|private|auth|account|app|client|license|master|subscription|wandb"
_TOKEN = rf"(token|({_SERVICES})_?key|(?<![a-z])(auth|credentials?|cookie)|_(pass|pwd|pat))"
_NOT_SECRET = (
    r"(?<![a-z])((eos|bos|eot|pad|unk|sep|cls|mask|start|end|stop|special|image|placeholder|"
    r"initializer|sos|max|min|new|first|next|last|per)_token|(cache|sort|public|primary)_key|"
    r"(forward|backward|compiler|graph)_pass|file|path|dir|sock|name)"
)
_OFTEN_A_WORD = r"(?<![a-z])(trigger|concept|modifier|class)_token"
"""A rare word of a prompt. GitLab has trigger tokens too."""
_SWITCH = r"(use|no|with|without|require|skip|add)_"
_ANYWHERE = r"(?<![a-z])(token|secret|password|key|apikey|credentials?|sig|signature)(?![a-z])"
_WITH_TOKEN_IN_PATH = r"(index|webhook)(_url)?"

_PLAIN_VALUE = re.compile(
    r"""(?ix) true|false|none|null|yes|off|\d{1,3}|\d{1,5}[a-z]{1,2}
    | \d+(\.\d+)+\S{0,12}                 # a version
    | (~|\.\.?)/.*|(?-i:/[a-z]+/[a-z\d_./-]*)  # a path
    | \S+\.(py|txt|json|ya?ml|pem)        # a file
    | <.*>                                # a placeholder
    """
)


def masked(value: T, is_name: bool = False) -> T:
    """A string, or a copy of a container, dataclass or model, with `***` in place of each secret.

    In a name, which includes a dict's key, four digits of the secret's hash follow, so that two
    names stay different. Mask before escaping or shortening. Masking twice changes nothing.
    """
    change = _masker(tuple(os.environ.items()), frozenset(_remembered), frozenset(_told_apart))
    return cast(T, _changed(value, change, "", is_name))


def remember(value: object) -> None:
    """Mask the secrets in these arguments or settings also where they turn up by themselves."""
    _remembered.update(_secrets_of(value))


def tell_apart(alternatives: list[Any]) -> None:
    """Keep strings different that differ in nothing but a secret."""
    if len(set(map(repr, masked(alternatives)))) < len(set(map(repr, alternatives))):
        _told_apart.update(_secrets_of(alternatives))


def _changed(value: Any, change: Change, key: str, is_name: bool) -> Any:
    if isinstance(value, str):
        return value if key == "version" else change("" if is_name else key, value, is_name)
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, (list, tuple)):
        items, option, is_login = [], key, False
        for item in value:
            is_option = isinstance(item, str) and (item.startswith("--") or item == "-i")
            if is_login and not kind_of(option):  # as in `wandb login --cloud KEY`
                option = "--key"
            items.append(_changed(item, change, key if is_option else option, is_name))
            option = item if is_option and "=" not in item else key
            is_login |= isinstance(item, str) and item == "login"
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        result = copy.copy(value)
        result.clear()
        for name, item in value.items():
            names_case = is_name or (name in NAME_KEYS and not isinstance(item, dict))
            new = _changed(item, change, name if isinstance(name, str) else "", names_case)
            result[_changed(name, change, "", True)] = new
        return result
    if is_dataclass(value) or hasattr(value, "model_copy"):  # pydantic can't be imported here
        result = copy.copy(value)
        for name, item in vars(value).items():
            vars(result)[name] = _changed(item, change, name, name in NAME_KEYS)
        return result
    return value


def _secrets_of(value: object) -> set[str]:
    found: set[str] = set()

    def collect(key: str, text: str, is_name: bool) -> str:
        found.update(secrets_in(key, text))
        found.update(text[start:end] for start, end in _recognised(text))
        # A whole argument shows where a value ends that has spaces or punctuation.
        if assigned := re.fullmatch(_ASSIGNMENT, text):
            found.update(secrets_in(assigned[1] or assigned[3], assigned[2] or assigned[4] or ""))
        if " " in text and len(words := _shell_words(text)) > 1:
            _changed(words, collect, "", False)
        return text

    _changed(value, collect, "", False)
    return {secret for secret in found if MASK not in secret}


def _shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # an unclosed quote
        return []


@lru_cache(maxsize=1)
def _masker(
    environment: tuple[tuple[str, str], ...], remembered: frozenset[str], apart: frozenset[str]
) -> Change:
    secrets = remembered | _secrets_of(dict(environment))
    known = {form for secret in secrets for form in _forms(secret) if is_distinctive(form)}
    return lru_cache(maxsize=2**16)(partial(_mask, known, apart))


def _forms(secret: str) -> Iterator[str]:
    """As programs print it: escaped in the usual ways, or line by line."""
    yield from (secret, unquote(secret), html.escape(secret), html.escape(secret, quote=False))
    yield from (json.dumps(secret)[1:-1], repr(secret)[1:-1], secret.replace("'", "'\"'\"'"))
    encoded = os.fsencode(secret)
    yield from (quote(encoded), quote(encoded, safe=""), quote_plus(encoded), repr(encoded)[2:-1])
    yield from (word for word in secret.split() if word != secret and is_random(word))


def _mask(known: set[str], apart: frozenset[str], key: str, text: str, is_name: bool) -> str:
    spans = [*_recognised(text)]
    spans += [span for secret in known for span in _occurrences(secret, text)]
    for secret in secrets_in(key, text):
        if MASK not in secret:
            spans.append((text.index(secret), text.index(secret) + len(secret)))
    pieces, done = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            secret = text[start:end]
            pieces += [text[done:start], MASK]
            if is_name or secret in apart:
                pieces.append(hashlib.sha256(ascii(secret).encode()).hexdigest()[:4])
        done = max(done, end)
    return "".join([*pieces, text[done:]]) if spans else text


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    if secret[:MIN_FRAGMENT] not in text:
        return
    yield from (match.span() for match in re.finditer(re.escape(secret), text))
    for match in re.finditer(rf"{re.escape(secret[:MIN_FRAGMENT])}\S*?(?=\.\.\.)", text):
        if secret.startswith(match[0]):
            yield match.span()


def _recognised(text: str) -> Iterator[Span]:
    """The secrets that their shape or their surroundings give away."""
    spans = [match.span() for match in re.finditer(_TOKENS, text)]
    for match in re.finditer(_URL_USER, text):
        user, password = match.groups()
        if is_random(user) or (len(user) >= 16 and password in (None, "", "x-oauth-basic")):
            spans.append(match.span(1))
        if password:
            spans.append(match.span(2))
    for match in re.finditer(_PASSWORD_WITH_SLASH, text):
        if is_random(match[1]) or not re.match(r"\d+/", match[1]):  # or it is a port and a path
            spans.append(match.span(1))
    for match in re.finditer(_INDEX_PATH, text):
        parts = re.compile("[^/]{16,}").finditer(text, *match.span(1))
        spans += [part.span() for part in parts if is_random(part[0])]
    for match in re.finditer(_INDEX_OPTION, text):
        spans += [span for one in secrets_in("-i", match[1]) for span in _occurrences(one, text)]
    spans += [match.span(1) for match in re.finditer(_LOGIN, text) if is_random(match[1])]
    for pattern in (_HEADER, _USER_OPTION):
        spans += [match.span(1) for match in re.finditer(pattern, text) if is_distinctive(match[1])]
    for start, end in (*spans, *_named_values(text)):
        if MASK not in text[start:end] and not _is_reference(text[start:end]):
            yield start, end


def _named_values(text: str) -> Iterator[Span]:
    """As in `--token X`, `api_key=X` and `"password": "X"`."""
    done = 0
    for named in re.finditer(_NAME, text):
        if named.start() < done:
            continue
        name, separator = named.groups()
        value = re.compile(_VALUE).match(text, named.end()) if kind_of(name) else None
        is_option = name.startswith("-")
        if not value or not (is_option or separator.strip("\"', ")):
            continue
        group = 2 if value[1] else 4
        found, start = value[group], value.start(group)
        if not value[1] and is_option and separator != "=" and found.startswith("-"):
            continue  # the next option
        if not (value[1] or is_option or is_random(found)):
            is_code = re.match(r"[A-Za-z_.]+[,()\[]", text[start : value.end() + 1])
            is_prose = separator != "=" and not re.search(r"\d", found)
            if is_code or is_prose:
                continue
        for secret in secrets_in(name, found):
            done = start + found.index(secret) + len(secret)
            yield done - len(secret), done


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of `value` that `name` shows to be secret: mostly all of it, or none."""
    kind = kind_of(name)
    if name == "-i" and "://" in value:  # pip's
        kind = "url"
    if kind is None or _PLAIN_VALUE.fullmatch(value) or _is_reference(value):
        return []
    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110
        return []
    if kind == "url":  # an index of wheels may be named after another project's commit
        parts = (part for part in re.split(r"[/?&=@:]", value) if not re.fullmatch(_COMMIT, part))
        return [part for part in parts if len(part) > 15 and is_random(part)]
    is_secret = {
        "password": len(value) > 2,
        "token": is_distinctive(value),
        "key": kind == "key" and is_random(value),
    }
    return [value] if is_secret[kind] else []


def _is_reference(value: str) -> bool:
    """As `$HF_TOKEN`, `${X}` and `{token}` are, and the password `$ecret` is not."""
    if variable := re.fullmatch(r"\$(\w+)", value):
        return kind_of(variable[1]) is not None
    return bool(re.fullmatch(r"\$[({].*|\{\w*\}", value))


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.lstrip("-")).lower()
    if re.search(f"{_NOT_SECRET}$", snake_case):
        return None
    for kind, ending in {
        "key": _OFTEN_A_WORD,
        "password": _PASSWORD,
        "token": _TOKEN,
        "url": _WITH_TOKEN_IN_PATH,
    }.items():
        if re.search(f"{ending}$", snake_case) and not re.match(_SWITCH, snake_case):
            return kind
    return "key" if re.search(_ANYWHERE, snake_case) else None


def is_distinctive(value: str) -> bool:
    """Whether it is unlikely to turn up by chance, as `postgres` or `1000000` would."""
    return len(value) > 5 and not re.fullmatch(r"[A-Z]?[a-z]{,10}|[A-Z]{,10}|\d{,10}", value)


def is_random(value: str) -> bool:
    """Whether it looks generated, and is no commit of the current repository."""
    if re.fullmatch(_COMMIT, value):
        return value not in _commits()
    if re.search("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return True
    runs = re.findall("[A-Za-z0-9]{12,}", value)
    return any(re.search(r"\d[A-Za-z]|[A-Za-z]\d\d|[a-z][A-Z]{2}", run) for run in runs)


@cache
def _commits() -> str:
    """A key of Weights & Biases looks like a commit, and results need their commits whole."""
    from .tools import run_tool  # a worker seldom needs what that imports

    try:
        return run_tool(["git", "rev-list", "--all"]).stdout
    except OSError:
        return ""
