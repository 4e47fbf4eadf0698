"""Carries out a plan, step by step, and stores the image. All of it blocks."""

import contextlib
import copy
import hashlib
import json
import logging
import posixpath
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fumehood.api.output import OnOutput
from fumehood.base.results import Chunk
from fumehood.base.settings.resolved import Settings
from fumehood.building import copying, flags, image_config, planning, policy, running
from fumehood.building.cancelling import Cancellation
from fumehood.building.copy_steps import CopyStep
from fumehood.building.copying import Entries, Placer
from fumehood.building.dockerfile import Instruction, instructions_in
from fumehood.building.image_config import Draft
from fumehood.building.planning import EMPTY_IMAGE, Plan
from fumehood.building.run_mounts import RunMounts
from fumehood.building.trees import Layers, Tree
from fumehood.policies.disk import Stack
from fumehood.policies.errors import BuildError, FumehoodError, SandboxClosedError, UsageError
from fumehood.runtimes.images import library, oci_terms
from fumehood.runtimes.images.image import variables
from fumehood.runtimes.images.image_spec import DEFAULT_PATH
from fumehood.runtimes.images.reference import Reference
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage
from fumehood.runtimes.layers.shared_volumes import container_owners
from fumehood.state import build_cache
from fumehood.state.audit.log import stamped
from fumehood.state.folder import open_store

_FILE_STEPS = ("RUN", "COPY", "ADD", "WORKDIR")


class Heading(Chunk):
    """A line of the builder's own, which no step wrote."""


class Built(NamedTuple):
    image: StoredImage
    steps: int  # that make files
    cached_steps: int


def build(
    plan: Plan,
    settings: Settings,
    names: Sequence[str],
    on_output: OnOutput | None,
    cancellation: Cancellation,
) -> Built:
    """With no `names` the image gets one from its digest, and expires as the cache does."""
    for warning in plan.warnings:
        logging.getLogger("fumehood").warning("%s", warning)
    with contextlib.ExitStack() as stack:
        builder = _Builder(plan, policy.for_steps(settings), on_output, cancellation, stack)
        for number in plan.needed:
            builder.build_stage(number)
        named = [builder.finish(plan.needed[-1], name) for name in names]
        return named[0] if named else builder.finish(plan.needed[-1], None)


class _Builder:
    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        on_output: OnOutput | None,
        cancellation: Cancellation,
        stack: contextlib.ExitStack,
    ) -> None:
        self._plan, self._settings, self._stack = plan, settings, stack
        self._on_output, self._cancellation = on_output, cancellation
        self._state = open_store(settings.state_dir)
        self._store, self._images = self._state.layers, ImageStore(settings.state_dir)
        self._lease = stack.enter_context(self._store.lease())
        self._runner = running.Runner(settings, self._lease, on_output, cancellation)
        self._policy_key = policy.step_key(settings)
        self._drafts: dict[int | str, Draft] = {}  # of the stages so far, and of images
        self._steps = self._cached_steps = self._said = 0

    def build_stage(self, number: int) -> None:
        stage, base = self._plan.all_stages[number], self._plan.base_of(number)
        label = f"{stage.name or f'stage-{number}'} " * (len(self._plan.needed) > 1)
        self._say(f"[{label}1/{len(stage.steps) + 1}] {stage.start}")
        with self._errors_at(stage.start):
            draft = copy.deepcopy(
                self._drafts[base] if isinstance(base, int) else self._image(base)
            )
        draft.has_own_command = False
        triggers = "\n".join(draft.settings.pop("OnBuild", None) or ())
        inherited = list(instructions_in(triggers, "the base image's ONBUILD"))
        for count, step in enumerate((*inherited, *stage.steps), 2 - len(inherited)):
            self._cancellation.check()
            self._say(f"[{label}{max(count, 1)}/{len(stage.steps) + 1}] {step}")
            flags.check(step)
            with self._errors_at(step):
                added = self._carry_out(step, draft, self._image_under(number))
            draft.layers += added
            if len(draft.layers) > oci_terms.MAX_LAYERS:
                raise step.fault(f"the image has over {oci_terms.MAX_LAYERS} layers; join steps")
            # As it was written, so that no build argument's value is kept.
            draft.history.append(
                {"created_by": step.text} | ({} if added else {"empty_layer": True})
            )
        self._drafts[number] = draft

    def finish(self, number: int, name: str | None) -> Built:
        draft = self._drafts[number]
        config = {
            "architecture": oci_terms.architecture(),
            "os": "linux",
            **({"author": draft.author} if draft.author else {}),
            "config": draft.settings,
            "rootfs": {"type": "layers", "diff_ids": []},  # they are computed when it is exported
            "history": draft.history,
        }
        digest = oci_terms.digest_of(json.dumps([config, draft.layers], sort_keys=True).encode())
        size = self._store.size(draft.layers)
        name = name or build_cache.unnamed_image(digest)
        entry = StoredImage(
            name, digest, time.time(), config, draft.layers, size, is_made_here=True
        )
        if (old := self._images.find(name)) and old.digest == digest:
            self._images.note_use(name)
        else:
            self._images.add(entry)
            facts = {"image": name, "image_digest": digest, "context": self._plan.context.folder}
            self._state.audit_log.append([stamped("image_built", **facts)])
        return Built(entry, self._steps, self._cached_steps)

    def _say(self, line: str) -> None:
        if self._on_output:
            chunk = Heading("stderr", self._said, f"{line}\n".encode())
            self._said = chunk.next_offset
            self._on_output(chunk)

    @contextlib.contextmanager
    def _errors_at(self, step: Instruction) -> Iterator[None]:
        try:
            yield
        except (BuildError, SandboxClosedError):
            raise
        except FumehoodError as error:
            raise step.fault(str(error)) from None
        except OSError as error:
            raise step.fault(f"{error.filename or 'a file'}: {error.strerror or error}") from None

    def _image_under(self, number: int) -> str:
        base = self._plan.base_of(number)
        while isinstance(base, int):
            base = self._plan.base_of(base)
        return base

    def _image(self, name: str) -> Draft:
        if name not in self._drafts:
            self._drafts[name] = draft = Draft({})
            if name != EMPTY_IMAGE:
                # In its full form, which no file in the current folder can be mistaken for.
                full, bounds = str(Reference.parse(name)), policy.pull_bounds(self._settings)
                image = library.acquire(full, self._settings.state_dir, bounds=bounds)
                self._stack.callback(image.release)
                draft.settings, draft.layers = dict(image.settings), image.layers
                unknown = [{"created_by": f"a layer of {name}"}] * len(image.layers)
                draft.history = list(image.pinned.config.get("history") or unknown)
            if "PATH" not in variables(env := draft.settings.get("Env") or []):
                draft.settings["Env"] = [f"PATH={DEFAULT_PATH}", *env]
        return self._drafts[name]

    def _files(self, layers: Stack, stack: contextlib.ExitStack) -> Layers:
        return stack.enter_context(Layers(self._store, layers))

    def _carry_out(self, step: Instruction, draft: Draft, base: str) -> Stack:
        """Return the layers that it adds."""
        if step.keyword == "ARG":
            outer = self._plan.arguments
            draft.arguments |= {word: outer[word] for word in step.words if word in outer}
            image_config.declare(
                step, draft.arguments, draft.variables, self._plan.recipe.arguments
            )
        elif step.keyword not in _FILE_STEPS:
            image_config.apply(step, draft, draft.variables)
            if step.keyword == "VOLUME":
                return self._make_volume_folders(draft)
        else:
            with contextlib.ExitStack() as stack:
                files = self._files(draft.layers, stack)
                if step.keyword == "WORKDIR":
                    return self._enter_folder(step, draft, files)
                self._steps += 1
                if step.keyword == "RUN":
                    return self._run(step, draft, base, files, stack)
                return self._copy(step, draft, files, stack)
        return ()

    def _tree(self, step: Instruction, origin: str | None, stack: contextlib.ExitStack) -> Tree:
        if origin is None:
            return self._plan.context
        number = self._plan.stage_named(origin)
        if number is not None and number not in self._drafts:
            raise step.fault(f"the stage {origin} is not built yet; name it with no variable")
        draft = (
            self._image(planning.image_name(step, origin))
            if number is None
            else self._drafts[number]
        )
        return self._files(draft.layers, stack)

    def _enter_folder(self, step: Instruction, draft: Draft, files: Layers) -> Stack:
        path = posixpath.join(draft.working_dir, step.expanded(step.words[0], draft.variables))
        draft.settings["WorkingDir"] = path = "/" + posixpath.normpath(path).lstrip("/")
        if (found := files.lookup(files.resolve(path))) and found.kind == "directory":
            return ()
        user = draft.settings.get("User")
        owner = copying.user_in(files, user) if user else None
        return self._add_layer(draft, (path, owner), Placer(files, owner).folder(path))

    def _make_volume_folders(self, draft: Draft) -> Stack:
        """Docker makes them when it mounts the volumes. Here they are part of the root."""
        with Layers(self._store, draft.layers) as files:
            paths = [p for p in draft.settings["Volumes"] if not files.lookup(files.resolve(p))]
            placer = Placer(files, None)
            entries = (entry for path in paths for entry in placer.folder(path))
            return self._add_layer(draft, ("volumes", paths), entries) if paths else ()

    def _add_layer(self, draft: Draft, facts: object, entries: Entries) -> Stack:
        """It is named after its content, so even `no_cache` has no need to make it again."""
        layer = _key(draft.layers, facts)
        return (self._store.add(self._lease, entries, layer, container_owners(), draft.layers),)

    def _copy(
        self, step: Instruction, draft: Draft, files: Layers, stack: contextlib.ExitStack
    ) -> Stack:
        origin = step.flag("from")
        tree = self._tree(step, origin and step.expanded(origin, self._plan.arguments), stack)
        copied = CopyStep(step, draft, self._settings, stack).read(tree, files)
        was_made = False

        def entries() -> Entries:
            nonlocal was_made
            was_made = True
            yield from Placer(files, copied.owner).copy(copied, self._store.folder)

        added = self._add_layer(draft, copied.key(), entries())
        if not (was_made or self._plan.recipe.no_cache):
            self._note_cached()
        return added

    def _run(
        self, step: Instruction, draft: Draft, base: str, files: Layers, stack: contextlib.ExitStack
    ) -> Stack:
        asked = flags.mounts_of(step, lambda word: step.expanded(word, draft.variables))
        mounts = RunMounts(
            step,
            asked,
            self._plan,
            files,
            draft.working_dir,
            lambda name: self._tree(step, name, stack),
        )
        facts: list[Any] = [running.command_of(step, draft), sorted(draft.variables.items())]
        facts += draft.working_dir, draft.settings.get("User"), step.flag("network"), mounts.key
        key = _key(draft.layers, facts, self._policy_key)
        with build_cache.making(self._store, key):  # a build that wants the same step waits for it
            if not self._plan.recipe.no_cache:
                added = build_cache.find(self._store, self._lease, key, draft.layers)
                if added is not None:
                    self._note_cached()
                    return added
            added = self._runner.run(step, draft, base, mounts.make(stack, self._lease), mounts.env)
            try:
                running.refuse_leaks(self._store, added, mounts.secrets)
            except UsageError:
                self._stack.push(self._collect_after)
                raise
            build_cache.keep(self._store, key, draft.layers + added)
            return added

    def _collect_after(self, *_: object) -> None:
        """A layer that has a secret must not wait on the disk for the next pruning."""
        self._lease.close()
        self._store.collect()

    def _note_cached(self) -> None:
        self._cached_steps += 1
        self._say("  cached")


def _key(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
