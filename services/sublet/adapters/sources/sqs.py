"""A source that reads an Amazon SQS queue with GetQueueAttributes.

Botocore only finds credentials and signs. The requests go through the sources' own HTTP client, with its
limits. SQS's counts are approximate, so a reading also depends on those of the last minute.
"""

import asyncio
import re
from collections import defaultdict, deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Self

import botocore.session
import orjson
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, ReadOnlyCredentials
from yarl import URL

from sublet.adapters.sources import Reading, SourceError, SourceReason
from sublet.adapters.sources.http import HttpAnswer, SourceHttp
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import SqsQueue

SETTLED_AFTER_S = 60
"""SQS's counts can take this long to become consistent."""
_FIRST_ZEROS = 3
"""Without an earlier reading to compare with, this many answers in a row must say that the queue is empty."""
_FIFO_GROWTH = 4
"""A FIFO queue's pool may have this many workers for each message that was in flight at once."""

_ATTRIBUTES = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d+"
# Customers own many names under amazonaws.com, such as those of buckets and load balancers.
_SQS_HOST = re.compile(
    rf"(sqs(-fips)?\.{_REGION}|({_REGION}\.)?queue|vpce-[a-z0-9-]+\.sqs\.{_REGION}\.vpce)\.amazonaws\.com(\.cn)?"
    rf"|sqs(-fips)?\.{_REGION}\.api\.aws"
)
_ERRORS: tuple[tuple[bytes, SourceReason, str], ...] = (
    (
        rb"QueueDoesNotExist|NonExistentQueue",
        "NotFound",
        "does not have the queue, or hides it from this user",
    ),
    (rb"Throttl", "Unreachable", "is throttling requests"),
    (rb"AccessDenied", "AccessDenied", "does not allow sqs:GetQueueAttributes on the queue"),
    (
        rb"Signature|ExpiredToken|InvalidClientTokenId|UnrecognizedClient|InvalidSecurity",
        "AccessDenied",
        "refused the credentials: check them and the region",
    ),
)
"""SQS answers most errors with the status 400, and names them in the body."""


class SqsSource:
    # AWS charges for each request. This makes about half a million in a month.
    default_interval_s: ClassVar[float] = 5

    @staticmethod
    def server_of(queue: SqsQueue) -> Hashable:
        return URL(queue.queue_url).origin()

    def __init__(self, queue: SqsQueue, secret: SourceSecret) -> None:
        self._keys = _keys_in(secret)
        if self._keys is None:
            _check_own_identity(URL(queue.queue_url), secret)
        self._own_identity = _OwnAwsIdentity()
        self._http = SourceHttp(queue.queue_url, secret, logs_in=False)
        self._recent: defaultdict[str, deque[tuple[float, Reading]]] = defaultdict(deque)

    async def __aenter__(self) -> Self:
        await self._http.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._own_identity.close()
        await self._http.__aexit__(*exception)

    async def read(self, queue: SqsQueue) -> Reading:
        clock, recent = asyncio.get_running_loop().time, self._recent[queue.queue_url]
        while recent and clock() - recent[0][0] >= SETTLED_AFTER_S:
            recent.popleft()
        for _ in range(1 if recent else _FIRST_ZEROS):
            if any(sample := await self._sample(queue)):
                break
        recent.append((clock(), sample))
        reading = next((each for _, each in reversed(recent) if any(each)), sample)
        if not queue.queue_url.endswith(".fifo"):
            return reading
        # One worker at a time can serve a message group. SQS does not say how many groups there are, but
        # each that is being served has a message in flight.
        in_flight = max(each.running or 0 for _, each in recent)
        return reading._replace(most_workers=_FIFO_GROWTH * max(1, in_flight))

    async def _sample(self, queue: SqsQueue) -> Reading:
        url = self._http.url.origin().with_path("/")
        body = orjson.dumps({"QueueUrl": queue.queue_url, "AttributeNames": _ATTRIBUTES})
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": "AmazonSQS.GetQueueAttributes",
        }
        request = AWSRequest("POST", str(url), headers, body)
        SigV4Auth(self._keys or await self._own_identity.keys(), "sqs", queue.region).add_auth(request)
        return _reading_in(await self._http.request("POST", url, headers=dict(request.headers), body=body))


class _OwnAwsIdentity:
    """The process's credentials: from its environment, its service account or its node."""

    def __init__(self) -> None:
        # A look-up blocks. On a thread of its own, it cannot use up those that resolve other sources' names.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="aws-credentials")
        self._credentials: Credentials | None = None

    async def keys(self) -> ReadOnlyCredentials:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._look_up)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _look_up(self) -> ReadOnlyCredentials:
        try:
            self._credentials = self._credentials or botocore.session.Session().get_credentials()
            keys = self._credentials and self._credentials.get_frozen_credentials()
        # Each of botocore's providers raises errors of its own kinds, which may quote an answer.
        except Exception:
            raise SourceError("AccessDenied", "Sublet's own AWS credentials could not be loaded") from None
        if keys is None:
            raise SourceError(
                "SecretUnusable", "no Secret has an accessKeyId, and Sublet has no AWS credentials"
            )
        return keys


def _keys_in(secret: SourceSecret) -> ReadOnlyCredentials | None:
    names = ("accessKeyId", "secretAccessKey", "sessionToken")
    if secret.may_use_own_identity and not any(map(secret.get, names)):
        return None
    keys = (secret.require("accessKeyId"), secret.require("secretAccessKey"), secret.get("sessionToken"))
    for name, value in zip(names, keys, strict=True):
        if value and not (value.isascii() and value.isprintable()):
            raise SourceError("SecretUnusable", f"the Secret's {name} is not one line of ASCII")
    return ReadOnlyCredentials(*keys)


def _check_own_identity(url: URL, secret: SourceSecret) -> None:
    """A signed request carries the session token, so a Pool's author must not be able to receive one."""
    if url.scheme != "https" or not _SQS_HOST.fullmatch(url.raw_host or "") or secret.get("ca.crt"):
        raise SourceError(
            "SecretUnusable",
            "Sublet's own AWS credentials go only to SQS's own https endpoints, and not with a ca.crt: "
            "name a Secret with accessKeyId and secretAccessKey",
        )


def _reading_in(answer: HttpAnswer) -> Reading:
    if answer.status in (400, 403):
        for pattern, reason, what in _ERRORS:
            if re.search(pattern, answer.body):
                raise SourceError(reason, f"{answer.server} {what}")
    try:
        attributes = answer.json()["Attributes"]
        counts = [attributes[name] for name in _ATTRIBUTES]
    except (LookupError, TypeError):
        raise SourceError("Incomplete", f"the answer of {answer.server} lacks a count") from None
    if not all(isinstance(each, str) and re.fullmatch(r"[0-9]{1,15}", each) for each in counts):
        raise SourceError("InvalidAnswer", f"a count in the answer of {answer.server} is not a number")
    return Reading(int(counts[0]), int(counts[1]))
