#!/usr/bin/env bash
# Makes what a deployment needs to authenticate: a private authority, the daemons' certificate,
# a token for each role, the shared tier's password and the cluster's secret.
set -euo pipefail

if (($# < 2)); then
  echo "Usage: $0 FOLDER NAME...   Each NAME is a host name or an IP address of the daemons." >&2
  exit 2
fi
folder=$1
shift
names=DNS:localhost,IP:127.0.0.1
for name in "$@"; do
  if [[ $name =~ ^[0-9.]+$ || $name =~ ^[0-9a-fA-F]*:[0-9a-fA-F:.]+$ ]]; then
    names+=,IP:$name
  elif [[ $name =~ ^(\*\.)?[A-Za-z0-9_.-]+$ ]]; then
    names+=,DNS:$name
  else
    echo "'$name' is neither a host name nor an IP address." >&2
    exit 2
  fi
done

# Only the folder is private: containers read the files as other users, through mounts.
mkdir -m 700 -- "$folder"
cd -- "$folder"
certify() {
  local output
  output=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@" 2>&1) ||
    { echo "$output" >&2 && exit 1; }
}
certify -days 3650 -subj "/CN=uopd authority" -keyout ca.key -out ca.crt
certify -days 825 -subj /CN=uopd -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
  -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
  -addext "subjectAltName=$names"
for role in client worker admin; do
  openssl rand -hex 32 >"$role.token"
  echo "$role $(<"$role.token")"
done >tokens
openssl rand -hex 32 >cluster.secret
openssl rand -hex 32 >valkey.password
echo "requirepass $(<valkey.password)" >valkey.conf
chmod 644 ./*
chmod 600 ca.key
