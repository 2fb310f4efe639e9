"""Redaction of secret URLs from the log records of urllib3, which logs every request."""

import logging
import re
from functools import cache
from urllib.parse import unquote

# A logger's filters do not apply to its children, so each module's logger needs the filter.
URLLIB3_MODULES = ("connection", "connectionpool", "poolmanager", "response", "util.retry")


class RedactionFilter(logging.Filter):
    """Replaces each word that contains a query string or a component of `secret`."""

    def __init__(self, secret: str) -> None:
        super().__init__()
        self._components = re.findall(r"[^/?#@:]+", unquote(secret.split("://", 1)[-1]))

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg = " ".join(map(self._redact_word, record.getMessage().split(" ")))
        record.args, record.exc_info = (), None  # a traceback can quote response headers
        return True

    def _redact_word(self, word: str) -> str:
        # Any query string is redacted, because a redirect can move a token into a new one.
        is_secret = any(part in unquote(word) for part in ("?", *self._components))
        return "[redacted]" if is_secret else word


@cache
def redact_from_logs(secret: str) -> None:
    """Redact `secret`, a URL or part of one, from urllib3's logs for the rest of the process."""
    for module in URLLIB3_MODULES:
        logging.getLogger(f"urllib3.{module}").addFilter(RedactionFilter(secret))
