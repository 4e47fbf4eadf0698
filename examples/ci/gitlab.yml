# For .gitlab-ci.yml, on an unprivileged runner. It has not been run on GitLab.
# Set these CI/CD variables:
#   FUMEHOOD_SOURCE                    git+https://HOST/OWNER/fumehood@COMMIT
#   ENGINE_HOST                        tcp://HOST:2376, a Docker engine kept for this purpose
#   ENGINE_CA, ENGINE_CERT, ENGINE_KEY its TLS files, as variables of the type File
checks:
  image: python:3.13
  variables:
    DOCKER_HOST: $ENGINE_HOST
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /tmp/engine
  script:
    - pip install "$FUMEHOOD_SOURCE"
    - install -D -m 600 "$ENGINE_CA" "$DOCKER_CERT_PATH/ca.pem"
    - install -m 600 "$ENGINE_CERT" "$DOCKER_CERT_PATH/cert.pem"
    - install -m 600 "$ENGINE_KEY" "$DOCKER_CERT_PATH/key.pem"
    - git remote set-url origin "$CI_PROJECT_URL.git" # commands can read .git/config: drop the token
    - >-
      fumehood batch checks.jsonl --policy policy.toml --runtime docker --image python:3.13-slim
      --junit results/junit.xml --collect 'dist/*' --out results
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/junit.xml
