"""The variables that tell programs where a proxy is, and which authorities to trust."""

from fumehood.policies.etc import HOSTNAME

TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)

_DIRECT = f"localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}"


def proxy_variables(url: str) -> dict[str, str]:
    env = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url) | {"no_proxy": _DIRECT}
    return env | {name.upper(): value for name, value in env.items()} | {"NODE_USE_ENV_PROXY": "1"}
