#!/bin/sh
# Fails if a policy allows something that the current one does not. Usage: sh review.sh [NEW [OLD]]
here=$(dirname "$0")
exec fumehood policy audit "${1:-$here/proposed.toml}" --against "${2:-$here/current.toml}"
