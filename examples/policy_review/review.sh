#!/bin/sh
# Fails if a policy allows something that the current one does not. Usage: sh review.sh [NEW [OLD]]
# To review a branch, give git:main as OLD. The whole `extends` chain is then read as main has it.
here=$(dirname "$0")
exec fumehood policy audit "${1:-$here/proposed.toml}" --against "${2:-$here/current.toml}"
