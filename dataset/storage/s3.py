"""Amazon S3 and compatible stores. boto3 resolves the endpoint, the region and the credentials."""

import functools
import os
from collections.abc import Iterator
from typing import IO, Any, override

from ..errors import TokenbeamError
from .bucket import CHUNK_BYTES, NO_BUCKET_MESSAGE, REQUESTER_PAYS_ADVICE, BucketStore, ObjectPath, RequestFailure

try:
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config
except ImportError:
    raise TokenbeamError(
        "s3:// requires the `s3` extra. In tokenbeam's checkout, run: pip install '.[s3]', "
        "or for the loaders only: pip install './dataset[s3]'"
    ) from None

COPY_PART_BYTES = 512 << 20
"""Bytes per request of a server-side copy. S3's limit is 5 GiB."""

_MAX_BODY_ATTEMPTS = 5

_CREDENTIALS_ADVICE = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class S3Store(BucketStore):
    scheme = "s3"

    @functools.cached_property
    def _client(self) -> Any:
        # boto3's three attempts are too few for a bucket that throttles a thousand workers.
        retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 8))}
        try:
            return boto3.Session().client("s3", config=Config(retries=retries, max_pool_connections=64))
        except ValueError:
            raise TokenbeamError("AWS_ENDPOINT_URL is not an address such as https://host:port.") from None

    @override
    def _head_object(self, object_path: ObjectPath) -> tuple[int, str]:
        response = self._client.head_object(Bucket=object_path.bucket, Key=object_path.key)
        return response["ContentLength"], _parse_etag(response)

    def _list_pages(self, prefix: ObjectPath, **arguments: str) -> Any:
        paginator = self._client.get_paginator("list_objects_v2")
        return paginator.paginate(Bucket=prefix.bucket, Prefix=prefix.key, **arguments)

    @override
    def _list_objects(self, prefix: ObjectPath) -> Iterator[tuple[str, int, str]]:
        for page in self._list_pages(prefix):
            yield from ((item["Key"], item["Size"], _parse_etag(item)) for item in page.get("Contents", []))

    @override
    def _list_prefixes(self, prefix: ObjectPath) -> Iterator[str]:
        for page in self._list_pages(prefix, Delimiter="/"):
            yield from (item["Prefix"] for item in page.get("CommonPrefixes", []))

    @override
    def _get_range(self, object_path: ObjectPath, start: int, end: int) -> tuple[bytes, str]:
        # boto3 retries a failed request, but not a response body that is truncated or stalls.
        remaining_attempts = _MAX_BODY_ATTEMPTS
        while True:
            response = self._client.get_object(
                Bucket=object_path.bucket, Key=object_path.key, Range=f"bytes={start}-{end - 1}"
            )
            try:
                return response["Body"].read(), _parse_etag(response)
            except (exceptions.HTTPClientError, exceptions.IncompleteReadError):
                remaining_attempts -= 1
                if not remaining_attempts:
                    raise

    @override
    def _upload_object(self, object_path: ObjectPath, source: IO[bytes], size: int) -> None:
        config = TransferConfig(multipart_threshold=CHUNK_BYTES, multipart_chunksize=CHUNK_BYTES, use_threads=False)
        self._client.upload_fileobj(source, object_path.bucket, object_path.key, Config=config)

    @override
    def _copy_object(self, source: ObjectPath, target: ObjectPath) -> None:
        config = TransferConfig(
            multipart_threshold=COPY_PART_BYTES, multipart_chunksize=COPY_PART_BYTES, use_threads=False
        )
        self._client.copy({"Bucket": source.bucket, "Key": source.key}, target.bucket, target.key, Config=config)

    @override
    def _put_if_match(self, object_path: ObjectPath, data: bytes, etag: str | None) -> None:
        condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": f'"{etag}"'}
        self._client.put_object(Bucket=object_path.bucket, Key=object_path.key, Body=data, **condition)

    @override
    def _delete_objects(self, bucket: str, keys: list[str]) -> None:
        request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        # The request succeeds even if its deletions fail. A single deletion is retried, and raises on failure.
        for failure in self._client.delete_objects(Bucket=bucket, Delete=request).get("Errors", []):
            self._client.delete_object(Bucket=bucket, Key=failure["Key"])

    @override
    def _classify_error(self, error: Exception) -> RequestFailure | None:
        error_name = type(error).__name__
        match error:
            case exceptions.ClientError():
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                code = error.response.get("Error", {}).get("Code", status)
                if status == 404:
                    return RequestFailure(status, NO_BUCKET_MESSAGE)
                if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
                    advice = f"access is denied ({code}). {_CREDENTIALS_ADVICE}, to a user with that permission."
                    if code in ("AccessDenied", "403"):  # The response to a HEAD request has no code but its status.
                        advice += (
                            f" S3 gives the same response for a Requester Pays bucket, {REQUESTER_PAYS_ADVICE} "
                            "`aws s3 sync --request-payer requester`."
                        )
                    return RequestFailure(status, advice)
                return RequestFailure(
                    status, f"the server answered {code}. Check AWS_REGION and AWS_ENDPOINT_URL, or retry."
                )
            case exceptions.NoCredentialsError() | exceptions.PartialCredentialsError() | exceptions.ProfileNotFound():
                return RequestFailure(None, f"there are no AWS credentials ({error_name}). {_CREDENTIALS_ADVICE}.")
            case exceptions.ConnectionError() | exceptions.HTTPClientError() | exceptions.IncompleteReadError():
                return RequestFailure(
                    None, f"the server cannot be reached ({error_name}). Check the network and AWS_ENDPOINT_URL."
                )
            case exceptions.ParamValidationError():
                return RequestFailure(None, "that is not a valid name. Write s3://bucket/path.")
            case exceptions.BotoCoreError():
                return RequestFailure(
                    None, f"boto3 failed with {error_name}. Check your AWS settings, and sign in again."
                )
        return None


def _parse_etag(response: dict[str, str]) -> str:
    return response["ETag"].strip('"')
