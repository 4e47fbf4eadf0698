"""The well-known places of credentials, by name alone."""

import re

IN_HOME = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".local/share/keyrings"),
    *(".aws", ".azure", ".config/gcloud", ".config/gh", ".docker", ".kube"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".npmrc", ".pypirc"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties"),
    *(".gem/credentials", ".bundle/config", ".composer/auth.json", ".config/composer/auth.json"),
    *(".config/git/credentials", ".config/hub", ".config/glab-cli", ".config/op", ".config/rclone"),
    *(".config/containers/auth.json", ".config/sops", ".config/doctl", ".terraform.d", ".oci"),
    *(".config/pip", ".pip", ".config/uv", ".config/pypoetry/auth.toml", ".nuget/NuGet"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface", ".kaggle"),
    *(".claude", ".claude.json", ".codex", ".pki", ".mozilla", ".thunderbird", ".Xauthority"),
    *(".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history", ".yarnrc"),
    "Library/Keychains",
)
IN_SYSTEM = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/sudoers", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/krb5.keytab"),
    *("/etc/kubernetes", "/etc/rancher", "/etc/wireguard", "/etc/apt/auth.conf"),
    *("/etc/apt/auth.conf.d", "/etc/NetworkManager/system-connections"),
    *("/run/secrets", "/run/credentials", "/run/user", "/var/run/secrets", "/var/run/user"),
)
# The names of keys, and of files that are named for a secret.
KEY_FILE = re.compile(
    r".*\.(key|p12|pfx|jks|keystore|keytab|kdbx|ppk)|.*(key|priv).*\.pem|krb5cc_.*"
    r"|\.?(.*[._-])?(credentials?|token|password|api[_-]?key)(\.(json|toml|ya?ml|txt|ini))?",
    re.IGNORECASE | re.DOTALL,
)
