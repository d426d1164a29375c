"""Whether a variable, an option or a key holds a secret, judged by its name and its value.

Machine learning has tokens and keys of its own, as in `--eos_token` and `--sort_key`. So the less
a name says, the more its value has to look like a secret.
"""

import re
from functools import lru_cache

# These match the end of a name in snake case.
_PASSWORD = r"(password|passwd|passphrase|(?<![a-z])secret)"
_SERVICES = "api|access|secret|private|auth|account|app|client|license|master|subscription|wandb"
_TOKEN = rf"(token|({_SERVICES})_?key|(?<![a-z])(auth|credentials?|cookie)|_(pass|pwd|pat))"
_NOT_SECRET = (
    r"(?<![a-z])((eos|bos|eot|pad|unk|sep|cls|mask|start|end|stop|special|image|placeholder|"
    r"initializer|sos|max|min|new|first|next|last|per)_token|(cache|sort|public|primary)_key|"
    r"(forward|backward|compiler|graph)_pass|file|path|dir|sock|name)"
)
_SWITCH = r"(use|no|with|without|require|skip|add)_"
_ANYWHERE = r"(?<![a-z])(token|secret|password|key|apikey|credentials?|sig|signature)(?![a-z])"
_WITH_TOKEN_IN_PATH = r"(index|webhook)(_url)?"

_PLAIN_VALUE = re.compile(
    r"""(?ix) true|false|none|null|yes|off|\d{1,3}|\d+[a-z]{1,2}
    | \d+(\.\d+)+\S{0,12}                 # a version
    | (~|\.\.?|/[a-z]+)/.*                # a path
    | \S+\.(py|txt|json|ya?ml|pem)        # a file
    | \$[a-z_]\w*|\$[({].*|\{\w*\}|<.*>   # a reference to the value
    """
)


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of `value` that `name` shows to be secret: mostly all of it, or none."""
    kind = kind_of(name)
    if kind is None or _PLAIN_VALUE.fullmatch(value):
        return []
    if kind == "url":
        return [part for part in re.split(r"[/?&=@:]", value) if len(part) > 15 and is_random(part)]
    is_secret = {
        "password": len(value) > 2,
        "token": is_distinctive(value),
        "key": is_random(value),
    }
    return [value] if is_secret[kind] else []


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.lstrip("-")).lower()
    if re.search(f"{_NOT_SECRET}$", snake_case):
        return None
    for kind, ending in {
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
    """Whether it looks generated, and is no commit hash."""
    if re.fullmatch("[0-9a-f]{40}", value):
        return False
    if re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return True
    runs = re.findall("[A-Za-z0-9]{12,}", value)
    return any(re.search(r"\d[A-Za-z]|[A-Za-z]\d\d|[a-z][A-Z]{2}", run) for run in runs)
