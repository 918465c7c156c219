#!/usr/bin/env bash
# Compiles graph.pbtxt over REST, and writes the rewritten graph and the executable to the current
# directory. It needs curl and jq.
#
#   examples/curl.sh [http://HOST:PORT]
set -euo pipefail
server=${1:-http://127.0.0.1:8080}

if ! compilation=$(
  curl -sS --fail-with-body --data-binary "@$(dirname "$0")/graph.pbtxt" \
    "$server/v1/compilations?fetch=scores"
); then
  echo "$compilation" >&2
  exit 1
fi
jq '{state, cached, clusters: [.report.clusters[].nodes], host_ops: [.report.host_ops[] | {node, reason}]}' \
  <<<"$compilation"

id=$(jq -r .id <<<"$compilation")
curl -fsS -o graph.pb "$server/v1/compilations/$id/graph"

digest=$(jq -r '.artifacts[] | select(.kind == "executable").digest' <<<"$compilation")
curl -fsS -o cluster.executable "$server/v1/blobs/$digest"
