import os

from support.audit_samples import claude, codex, compose, docker_run, pod, policy, seccomp, srt

OTHERS = {
    "package.json": {"name": "a", "services": {"a": "b"}, "include": ["sandbox"]},
    "tsconfig.json": '{"include": ["services"], // a comment\n}',
    ".travis.yml": "services: [docker]",
    "config/services.yaml": "services: {mailer: {class: !php/const A}}",
    "pyproject.toml": "[project]\nname = 'a'",
    "broken.toml": "a =",
    "README.md": "docker run --privileged a",
    "tasks/compose.yml": "- name: Start the services",
    ".github/workflows/compose.yml": "on: push\njobs: {a: {services: {db: {image: a}}}}",
    "values.yaml": "image: a\npermissions: {defaultMode: sandbox}",
    "build.sh": "make",
    ".git/a.yaml": pod("hostPID: true"),
}


def test_each_format_is_found_and_other_programs_files_are_not(write, run):
    ours = {
        "a/b/pod.yml": pod(),
        "stack.yaml": compose(),
        "ci.toml": policy(),
        ".codex/config.toml": codex(),
        "agent.json": claude(),
        ".srt-settings.json": srt(),
        "profile.json": seccomp(),
        "bin/start": "#!/bin/sh\n" + docker_run(),
        "Makefile": "A = 1\nrun:\n\t@" + docker_run("-w $(A)").replace("docker", "$(DOCKER)"),
        "./baseline": "#!/bin/sh\n" + docker_run(),
    }
    write(OTHERS | ours)
    os.symlink(".", "loop")
    os.mkfifo("pipe.yaml")
    result = run(".")
    assert (result.errors, result.passed_over) == ([], [])
    assert {source.name for source in result.sources} == ours.keys()


def test_a_folder_with_nothing_to_audit_is_not_clean(write, run):
    write(OTHERS)
    assert "nothing here describes a container" in run(".").errors[0]


def test_templates_patches_and_packages_are_passed_over_with_a_note(write, run):
    patch = "apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 2}"
    passed = {
        "chart/templates/a.yaml": "{{- if .Values.a }}\napiVersion: v1\nkind: Pod\n{{- end }}",
        "compose.yaml.j2": "services:\n  a:\n    image: {{ a }}",
        "k/patch.yaml": patch,
    }
    kustomization = "apiVersion: kustomize.config.k8s.io/v1\nkind: K\npatches:\n- path: patch.yaml"
    write({**passed, "k/kustomization.yaml": kustomization, "node_modules/a.yaml": pod()})
    result = run(".")
    assert (result.errors, [f.rule.id for f in result.findings]) == ([], ["undecided"])
    assert {each.file for each in result.passed_over} == {*passed, "node_modules"}
    assert run("chart/templates/a.yaml").errors


def test_a_broken_file_is_no_template_and_can_be_excluded(write, run):
    broken = "apiVersion: v1 # {{ a }}\nmetadata: {}\nkind: Pod\nkind: Pod"
    write({"a.yaml": pod(), "old/b.yaml": broken, "old/c.toml": policy("limits.memroy = 1")})
    assert [error[:10] for error in run(".").errors] == ["old/b.yaml", "old/c.toml"]
    assert run(".", excluded=["old/"]).errors == []


def test_a_link_to_an_agents_folder_is_followed_and_another_is_noted(write, run):
    write({"repo/shared/settings.json": {"model": "a"}, "elsewhere/pod.yaml": pod()})
    os.symlink("shared", "repo/.claude")
    os.symlink("../elsewhere", "repo/k8s")
    result = run("repo")
    assert [finding.rule.id for finding in result.findings] == ["sandbox-off"]
    assert [each.file for each in result.passed_over] == ["repo/k8s"]
