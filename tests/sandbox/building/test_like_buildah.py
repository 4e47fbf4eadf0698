"""Awkward Dockerfiles give the files, owners, modes and config that buildah gives."""

import io
import os
import tarfile

import pytest

from fumehood import build_image
from support.buildah import Buildah
from support.building import BASE, contents, write
from support.programs import fumehood

ACCOUNTS = (
    "RUN echo app:x:1234:2345::/home/app:/bin/sh >> /etc/passwd && "
    "echo staff2:x:2345: >> /etc/group && echo extra:x:77:app >> /etc/group\n"
)
CASES = {
    "copy": """
        COPY a.txt /one
        COPY a.txt /two/
        COPY dir /three
        COPY dir/ a.txt /four/
        COPY ["with space.txt", "/five six/"]
        COPY *.txt /glob/
        COPY d?r/sub/*.md /marks/
        COPY nothing* a.txt /some/
        COPY link /followed
        WORKDIR /w
        WORKDIR deeper
        COPY a.txt .
        COPY a.txt ../up
    """,
    "owners": ACCOUNTS
    + """
        COPY --chown=app dir /by-name
        COPY --chown=app:extra a.txt /made/for/it/
        COPY --chown=7 a.txt /number
        COPY --chown=7:8 --chmod=640 dir /both
        COPY --chmod=4755 a.txt /set-id
        USER app
        COPY a.txt /still-roots
        RUN id -u > /tmp/who && id -G >> /tmp/who && echo $HOME >> /tmp/who
    """,
    "through links": """
        RUN mkdir /real && ln -s /real /abs && ln -s real /rel && ln -s ../../../real /real/up
        COPY a.txt /abs/one
        COPY dir /rel/two
        COPY a.txt /real/up/
    """,
    "removals": """
        COPY dir /d
        RUN rm /d/sub/b.md && mv /d/sub /d/moved && chmod 700 /d && ln /d/run.sh /hard
        RUN rm -r /d/moved && mkdir /d/moved && touch /d/moved/new && rm /bin/vi
        RUN rm -r /home && echo now a file > /home && chown 3:4 /hard
    """,
    "stages": f"""
        ARG WHERE=/out
        RUN mkdir -p $WHERE/in && echo made > $WHERE/in/f && chown -R 5:6 $WHERE/in
        FROM {BASE} AS unused
        RUN false
        FROM {BASE} AS second
        COPY --from=0 /out /kept
        COPY --from=0 --chown=9:9 /out/in/f /changed
        ENV FROM_SECOND=yes
        FROM second
        COPY --from={BASE} /etc/passwd /from-image
        RUN echo $FROM_SECOND ${{WHERE:-unset}} > /seen
    """,
    "variables": r"""
        ARG A=1 B="two words"
        ARG EMPTY
        ENV C=$A D="${B}" E='$A' F=\$A G=${EMPTY:-usual} H=${A:+set}
        ENV OLD form with  spaces
        ENV A=2 I=$A
        ENV PATH=/opt/bin:$PATH \
            # a comment inside
            J="a \"quoted\" word"
        RUN echo "$A|$B|$C|$D|$E|$F|$G|$H|$I|$J|$OLD" > /seen
        RUN ["/bin/sh", "-c", "echo '$A' $A > /exec-form"]
    """,
    "config": """
        LABEL one=1 "two words"="a b"
        EXPOSE 80 53/udp
        VOLUME /data /logs
        STOPSIGNAL SIGINT
        HEALTHCHECK --interval=1m30s --timeout=2s --retries=5 CMD test -e /up
        CMD ["lost"]
        SHELL ["/bin/sh", "-ec"]
        ENTRYPOINT ["/bin/echo", "a b"]
        CMD ["c"]
        WORKDIR /app
        RUN true
        USER 12:13
    """,
    "heredocs": """
RUN <<EOF
echo one > /script
echo two >> /script
EOF
RUN cat <<A > /first && cat <<'B' > /second
$HOME
A
$HOME
B
COPY <<EOF /inline
some text
EOF
    """,
    "add": """
        ADD packed.tar.gz /unpacked/
        ADD a.txt /plain
        COPY packed.tar.gz /as-it-is
    """,
    "ignored": "COPY . /all",
}
IGNORED = "Dockerfile\n**/*.md\n!dir/sub/b.md\n# a comment\n/with*\nempty/\npacked*\n"
CONFIG_KEYS = ("Env", "Cmd", "Entrypoint", "User", "WorkingDir", "Labels", "ExposedPorts")
CONFIG_KEYS += ("Volumes", "StopSignal", "Healthcheck", "Shell")
# buildah leaves its own mount points in the image.
MOUNT_POINTS = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run", "/dev", "/proc", "/sys")


@pytest.fixture(scope="module")
def buildah(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("buildah")
    assert fumehood("image", "save", BASE, "-o", folder / "base.tar").returncode == 0
    (program := Buildah(folder))("pull", f"docker-archive:{folder}/base.tar")
    return program


@pytest.fixture
def context(tmp_path):
    names = ("a.txt", "with space.txt", "dir/run.sh", "dir/.hidden", "dir/sub/b.md", "dir/c.md")
    folder = write(tmp_path / "context", {name: f"text of {name}" for name in names})
    (folder / "dir/run.sh").chmod(0o750)
    (folder / "dir/sub").chmod(0o711)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("a.txt")
    (folder / "dir/dangling").symlink_to("/nowhere")
    os.chown(folder / "dir/.hidden", 55, 66)
    with tarfile.open(folder / "packed.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("in/deep/file")
        member.size, member.mode, member.uid, member.gid = 2, 0o600, 21, 22
        archive.addfile(member, io.BytesIO(b"hi"))
    return folder


def comparable(archive):
    config, files = contents(archive)
    settings = {key: config["config"].get(key) or None for key in CONFIG_KEYS}
    (settings["Labels"] or {}).pop("io.buildah.version", None)
    settings |= {"Labels": settings["Labels"] or None, "Env": sorted(settings["Env"])}
    return settings, {path: each for path, each in files.items() if path not in MOUNT_POINTS}


@pytest.mark.parametrize("case", CASES)
def test_the_image_is_the_same(case, context, buildah, tmp_path):
    write(context, {"Dockerfile": f"FROM {BASE}\n{CASES[case]}"})
    write(context, {".dockerignore": IGNORED} if case == "ignored" else {})
    buildah.build(context, "theirs")
    buildah("push", "theirs", f"docker-archive:{tmp_path}/theirs.tar")
    assert fumehood("image", "save", build_image(context), "-o", tmp_path / "ours.tar").stderr == ""
    our_config, ours = comparable(tmp_path / "ours.tar")
    config, theirs = comparable(tmp_path / "theirs.tar")
    paths = {path for path, _ in ours.items() ^ theirs.items()}
    assert not paths, [(path, ours.get(path), theirs.get(path)) for path in sorted(paths)]
    assert our_config == config
