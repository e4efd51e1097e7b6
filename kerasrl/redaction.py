"""Removes secrets from text. Errors, warnings, progress and stored settings all pass through it."""

import os
import re
import urllib.parse

HIDDEN = "***"

_SECRET_VARIABLE = re.compile(
    r"(AWS|AZURE|GOOGLE|RAY|WANDB)_\w*(KEY|SECRET|TOKEN|PASSWORD|CONNECTION_STRING)"
)
_SHORTEST_SECRET = 8  # hiding a shorter value would garble ordinary words
_SIGNED_NAMES = (
    "AccountKey|SharedAccessSignature|sig|Signature|access_token|X-Amz-[\\w-]+|X-Goog-\\w+"
)

# In each, the first group is kept and the rest is the secret.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\b[a-z][a-z0-9+.-]{1,15}:/+)\S+(?=@)",  # KEY:SECRET@HOST; a Path leaves one slash of two
        rf"(\b(?:{_SIGNED_NAMES})=)[^&;\s'\"]+",  # signed URLs and connection strings
        r"(:)[a-z0-9+/=]{16,}(?=:)",  # ACCOUNT:KEY:CONTAINER
        r"()[a-z0-9+/]{86}==",  # an Azure key by itself
    )
]


def redacted(text: str, *known_secrets: str | None) -> str:
    """Returns `text` without credentials.

    They are recognised by their form, by being the value of a cloud provider's environment
    variable, or by being among `known_secrets`.
    """
    for secret in filter(None, (*known_secrets, *_secrets_in_environment())):
        for spelling in (secret, urllib.parse.quote(secret, safe="")):
            text = text.replace(spelling, HIDDEN)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def _secrets_in_environment() -> list[str]:
    values = [os.environ[name] for name in list(os.environ) if _SECRET_VARIABLE.fullmatch(name)]
    keys = [key for value in values for key in re.findall(r"(?:AccountKey|sig)=([^;&]+)", value)]
    return [secret for secret in (*values, *keys) if len(secret) >= _SHORTEST_SECRET]
