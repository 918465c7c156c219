#!/usr/bin/env bash
# Compiles graph.pbtxt over gRPC, and writes the rewritten graph and the executable to the current
# directory. It needs grpcurl and jq; the server's reflection stands in for the .proto files.
#
#   examples/grpcurl.sh [HOST:PORT]
set -euo pipefail
server=${1:-${GRAPHKILN_SERVER:-127.0.0.1:8081}}

call() {
  grpcurl -plaintext -emit-defaults -d @ "$server" "graphkiln.v1.Kiln/$1"
}

# A blob arrives in chunks, which JSON holds as base64.
download() {
  jq -n --arg digest "$1" '{$digest}' | call DownloadBlob | jq -r .chunk |
    while read -r chunk; do base64 -d <<<"$chunk"; done
}

compilation=$(
  jq -Rs '{content: @base64, options: {fetches: ["scores"]}}' "$(dirname "$0")/graph.pbtxt" |
    call Compile | jq .compilation
)
jq '{state, cached, clusters: [.report.clusters[].nodes], host_ops: [.report.host_ops[] | {node, reason}]}' \
  <<<"$compilation"

download "$(jq -r .graph_digest <<<"$compilation")" >graph.pb
download "$(jq -r '.artifacts[] | select(.kind == "executable").digest' <<<"$compilation")" \
  >cluster.executable
