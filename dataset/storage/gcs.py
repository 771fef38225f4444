"""Google Cloud Storage, with Application Default Credentials, or the emulator at STORAGE_EMULATOR_HOST."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, override

from ..errors import TokenbeamError
from .bucket import CHUNK_BYTES, NO_BUCKET_MESSAGE, REQUESTER_PAYS_ADVICE, BucketStore, ObjectPath, RequestFailure

try:
    import requests
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.cloud import storage
    from google.cloud.storage.exceptions import DataCorruption
    from google.cloud.storage.retry import DEFAULT_RETRY
except ImportError:
    raise TokenbeamError(
        "gs:// requires the `gcs` extra. In tokenbeam's checkout, run: pip install './dataset[gcs]'"
    ) from None

RETRY = DEFAULT_RETRY
"""The retry policy of every request. Each write is conditional or idempotent, so a retry is safe."""

_MAX_CONNECTIONS = 10
"""The size of the client's connection pool."""

_CREDENTIALS_ADVICE = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


class GcsStore(BucketStore):
    scheme = "gs"

    @functools.cached_property
    def _client(self) -> Any:
        return storage.Client(project=None)  # Objects need no project, and a user's login may name none.

    def _get_blob(self, object_path: ObjectPath) -> Any:
        return self._client.bucket(object_path.bucket).blob(object_path.key)

    @override
    def _head_object(self, object_path: ObjectPath) -> tuple[int, str]:
        blob = self._get_blob(object_path)
        blob.reload(retry=RETRY)
        return blob.size, str(blob.generation)

    @override
    def _list_objects(self, prefix: ObjectPath) -> Iterator[tuple[str, int, str]]:
        fields = "items(name,size,generation),nextPageToken"
        for blob in self._client.list_blobs(prefix.bucket, prefix=prefix.key, fields=fields, retry=RETRY):
            yield blob.name, blob.size, str(blob.generation)

    @override
    def _list_prefixes(self, prefix: ObjectPath) -> Iterator[str]:
        for page in self._client.list_blobs(prefix.bucket, prefix=prefix.key, delimiter="/", retry=RETRY).pages:
            yield from page.prefixes

    @override
    def _get_range(self, object_path: ObjectPath, start: int, end: int) -> tuple[bytes, str]:
        blob = self._get_blob(object_path)
        # Raw, or an object stored with `Content-Encoding: gzip` would be decompressed. A range has no checksum.
        data = blob.download_as_bytes(start=start, end=end - 1, raw_download=True, checksum=None, retry=RETRY)
        return data, str(blob.generation)

    @override
    def _upload_object(self, object_path: ObjectPath, source: IO[bytes], size: int) -> None:
        blob = self._get_blob(object_path)
        blob.chunk_size = CHUNK_BYTES
        blob.upload_from_file(source, size=size, retry=RETRY)

    @override
    def _copy_object(self, source: ObjectPath, target: ObjectPath) -> None:
        rewrite = functools.partial(self._get_blob(target).rewrite, self._get_blob(source), retry=RETRY)
        token, _, _ = rewrite()
        while token:  # A copy between locations or storage classes takes several requests.
            token, _, _ = rewrite(token=token)

    @override
    def _put_if_match(self, object_path: ObjectPath, data: bytes, etag: str | None) -> None:
        self._get_blob(object_path).upload_from_string(data, if_generation_match=int(etag or 0), retry=RETRY)

    @override
    def _delete_objects(self, bucket: str, keys: list[str]) -> None:
        def delete_object(key: str) -> None:
            with suppress(exceptions.NotFound):
                self._get_blob(ObjectPath(bucket, key)).delete(retry=RETRY)

        # A batch request is never retried and reports only one error, which may be a harmless 404.
        with ThreadPoolExecutor(_MAX_CONNECTIONS) as pool:
            list(pool.map(delete_object, keys))

    @override
    def _classify_error(self, error: Exception) -> RequestFailure | None:
        error_name = type(error).__name__
        match error:
            case exceptions.RetryError():
                return self._classify_error(error.cause) or RequestFailure(
                    None, "the server keeps failing. Retry later."
                )
            case exceptions.NotFound():
                return RequestFailure(404, NO_BUCKET_MESSAGE)
            case exceptions.BadRequest() if "requester pays" in str(error).lower():
                command = "`gcloud storage rsync --recursive --billing-project=PROJECT`"
                return RequestFailure(400, f"it is in a Requester Pays bucket, {REQUESTER_PAYS_ADVICE} {command}.")
            case exceptions.Unauthorized() | exceptions.Forbidden():
                return RequestFailure(
                    error.code,
                    f"access is denied ({error_name}). {_CREDENTIALS_ADVICE}, as a user with that permission.",
                )
            case exceptions.GoogleAPICallError():
                return RequestFailure(error.code, f"the server answered {error_name}. Check the path, or retry.")
            case requests.RequestException() | TransportError():
                advice = "Check the network, and STORAGE_EMULATOR_HOST if it is set."
                return RequestFailure(None, f"the server cannot be reached ({error_name}). {advice}")
            case GoogleAuthError():
                return RequestFailure(
                    None, f"there are no valid Google credentials ({error_name}). {_CREDENTIALS_ADVICE}."
                )
            case DataCorruption():
                return RequestFailure(None, "the data was corrupted in transit. Retry.")
            case ValueError() if "Bucket names" in str(error):
                return RequestFailure(None, "that is not a valid name. Write gs://bucket/path.")
        return None
