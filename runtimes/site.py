"""Where one sandbox keeps things on the host."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Site:
    """Where one sandbox may keep things on the host."""

    state_dir: Path  # mode 0700; caches shared by all sandboxes go in its `cache` folder
    sandbox_id: str  # lower-case hex, unique

    @cached_property
    def folder(self) -> Path:
        """The sandbox's folder. It may exist already, and is removed with the container."""
        return self.state_dir / "sandboxes" / self.sandbox_id

    @property
    def rescue_ref(self) -> str:
        """The ref that keeps its layers, should its holder die."""
        return f"sandbox/{self.sandbox_id}"

    def make_folder(self) -> None:
        if not self.folder.parent.is_dir():
            self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
