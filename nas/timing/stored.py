"""What profiles of step time and of latency share: a versioned file, and the id by which runs know it."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from nas.common.errors import require
from nas.common.files import PathLike, from_plain, read_document, to_plain, write_document
from nas.common.overwriting import document_of, is_of_kind


class StoredProfile:
    KIND: ClassVar[str]
    VERSION: ClassVar[int]

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(to_plain(self), sort_keys=True).encode()).hexdigest()[:12]

    def save(self, path: Path) -> None:
        write_document(path, self.KIND, self.VERSION, self, indent=None)

    @classmethod
    def load(cls, profile: Self | PathLike) -> Self:
        if isinstance(profile, StoredProfile):
            require(isinstance(profile, cls), f"a {cls.KIND} is needed here, and this is a {profile.KIND}")
            return profile
        return from_plain(cls, read_document(Path(profile).expanduser(), cls.KIND, cls.VERSION), profile)

    @classmethod
    def accepts(cls, profile: object) -> bool:
        """Whether it is a profile of this kind, or the file of one."""
        is_path = isinstance(profile, str | Path)
        return (
            is_of_kind(Path(str(profile)).expanduser(), document_of(cls.KIND)) if is_path else isinstance(profile, cls)
        )
