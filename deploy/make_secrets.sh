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
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2 && exit 1; }
}
# RHEL 8 has OpenSSL 1.1, whose req cannot sign with an authority.
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
quietly openssl req -x509 "${key[@]}" -days 3650 -subj "/CN=uopd authority" \
  -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt
quietly openssl req -new "${key[@]}" -subj /CN=uopd -keyout tls.key -out tls.csr
printf '%s\n' basicConstraints=critical,CA:FALSE extendedKeyUsage=serverAuth \
  subjectKeyIdentifier=hash authorityKeyIdentifier=keyid "subjectAltName=$names" >tls.ext
quietly openssl x509 -req -in tls.csr -extfile tls.ext -days 825 -CA ca.crt -CAkey ca.key \
  -set_serial "0x$(openssl rand -hex 16)" -out tls.crt
rm tls.csr tls.ext
for role in client worker admin; do
  openssl rand -hex 32 >"$role.token"
  echo "$role $(<"$role.token")"
done >tokens
openssl rand -hex 32 >cluster.secret
openssl rand -hex 32 >valkey.password
echo "requirepass $(<valkey.password)" >valkey.conf
chmod 644 ./*
chmod 600 ca.key
