"""The file system for Google Cloud Storage. Import it only when needed: gcsfs is slow to import."""

from typing import Any

from gcsfs.core import GCSFileSystem


class Gcs(GCSFileSystem):
    """gcsfs's plain class. Its default one first asks for the bucket's type, over gRPC."""

    async def _pipe_file(self, path: str, data: Any, **options: Any) -> Any:
        # gcsfs ends a small upload with a bare line feed, so a server that parses MIME strictly takes a final carriage
        # return for part of that line's end, and drops it. A resumable upload has no such framing.
        if bytes(data[-1:]) == b"\r":
            options["chunksize"] = len(data)
        return await super()._pipe_file(path, data, **options)
