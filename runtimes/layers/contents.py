"""Finds and opens the contents of stored layers, in whichever form each one has."""

from collections.abc import Iterable
from typing import Self

from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.manifest import WHOLE_FILE, Item, damaged
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.packing import PACKED, FileSlice
from fumehood.runtimes.layers.tool import Tool, opened_folder
from fumehood.runtimes.layers.unpacking import TOP, owners_of_form

_BY_REACH = ("foreign", "subordinate", "single")  # each has rights over the files of the later ones


def forms_in(folder: str) -> dict[str, Owners | None]:
    """A layer's forms by name, the easiest to read first. The packed one has no owners."""
    forms = {name: owners_of_form(name) for name in layout.names_in(folder)}
    ranked = sorted(forms, key=lambda name: (name != PACKED, name))
    return {name: forms[name] for name in ranked if forms[name] or name == PACKED}


def tool_for(all_owners: Iterable[Owners | None]) -> Tool:
    """A tool with rights over the files of each."""
    given = [owners for owners in all_owners if owners]
    return Tool(min(given, key=lambda o: _BY_REACH.index(o.kind)).stage_steps if given else ())


class Contents:
    """Reads files of the store at `root`. It starts the tool for those that the caller cannot."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._forms: dict[str, tuple[str, Owners | None]] = {}
        self._tools: dict[Owners | None, Tool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for tool in self._tools.values():
            tool.close()

    def form(self, layer: str) -> tuple[str, Owners | None]:
        """The form to read a layer from, relative to the root, and how it has its owners."""
        if layer not in self._forms:
            folder = f"{layout.LAYERS}/{layout.name_of(layer)}"
            if not (forms := forms_in(f"{self._root}/{folder}")):
                raise damaged(f"{self._root}/{folder}")
            name, owners = next(iter(forms.items()))
            self._forms[layer] = f"{folder}/{name}", owners
        return self._forms[layer]

    def item(self, layer: str, entry: LayerEntry, offset: int) -> Item:
        """An entry of a manifest as an item for another layer, or for another form of this one."""
        if entry.kind not in ("file", "hardlink"):
            return Item(entry)
        (source, owners), inode = self.form(layer), (layer, entry.link or entry.path)
        if owners:
            source, offset = f"{source}/{TOP}/{entry.path}", WHOLE_FILE
        if entry.link:
            entry = entry._replace(kind="file", link="")
        return Item(entry, source, offset, inode)

    def open(self, item: Item) -> FileSlice:
        """The content of an item that `item` made. A manifest never leads through a link."""
        owners = owners_of_form(item.source.split("/", 3)[2])
        if owners not in self._tools:
            self._tools[owners] = tool_for([owners])
        with layout.explained(self._root), opened_folder(self._root) as folder:
            descriptor = self._tools[owners].open_trusted(folder, item.source)
        return FileSlice(descriptor, max(item.offset, 0), item.entry.size)
