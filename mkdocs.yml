site_name: fumehood
site_description: Run untrusted commands and persistent shells in containers
site_dir: build/site
strict: true
watch: [README.md, CHANGELOG.md, sandbox, policies, runtimes]

# layout.py gives the site the repository's layout, so paths here start from its top.
hooks: [scripts/site/layout.py, scripts/site/reference.py]

nav:
  - Home: README.md
  - Walk-throughs:
      - docs/walkthroughs/coding-agent.md
      - docs/walkthroughs/evaluation.md
      - docs/walkthroughs/ci.md
      - docs/walkthroughs/security-review.md
  - How-to:
      - Install: docs/install.md
      - Run commands:
          - docs/python.md
          - docs/shells.md
          - docs/files.md
          - docs/processes.md
          - docs/many.md
          - docs/users.md
      - Work in a repository:
          - docs/workspace.md
          - docs/held.md
          - docs/git.md
      - Save and go back:
          - docs/snapshots.md
          - docs/stopping.md
      - Allow what is needed:
          - docs/network.md
          - docs/refusals.md
          - docs/asking.md
          - docs/learning.md
          - docs/command-rules.md
      - Connect an agent:
          - docs/hosts.md
          - docs/frameworks.md
          - docs/sessions.md
          - docs/extensions.md
      - Evaluate and test:
          - docs/harnesses.md
          - docs/ci.md
          - docs/images.md
          - docs/building.md
          - docs/compose.md
      - Oversee:
          - docs/security.md
          - docs/audit.md
          - docs/verify.md
          - docs/ceiling.md
          - docs/audit-log.md
      - Run elsewhere:
          - docs/landlock.md
          - docs/engines.md
          - docs/kubernetes.md
  - Reference:
      - docs/cli.md
      - docs/policy.md
      - docs/configuration.md
      - docs/tools.md
      - docs/runtimes.md
      - docs/storage.md
      - Python:
          - docs/reference/sandboxes.md
          - docs/reference/commands.md
          - docs/reference/files.md
          - docs/reference/policies.md
          - docs/reference/images.md
          - docs/reference/agents.md
          - docs/reference/errors.md
          - docs/reference/async.md
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md
      - Reporting a vulnerability: SECURITY.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # else each page loads fonts from another host
  icon:
    logo: material/flask-outline
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - admonition
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works there and here.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [dataclasses, scripts/site/as_users_see_it.py]
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
