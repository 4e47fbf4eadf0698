"""The variables that tell programs where a proxy is, and which authorities to trust."""

from collections.abc import Iterable

TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)


def proxy_variables(url: str, own_names: Iterable[str]) -> dict[str, str]:
    direct = ",".join(("localhost", "127.0.0.1", "::1", "0.0.0.0", *own_names))
    env = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url) | {"no_proxy": direct}
    return env | {name.upper(): value for name, value in env.items()} | {"NODE_USE_ENV_PROXY": "1"}
