#!/usr/bin/env bash
# Installs the unit as docs/deployment.md says, and trains through it as another user.
# shellcheck source=tests/deploy/trial.sh
source /src/tests/deploy/trial.sh

trap 'journalctl --boot --unit=uopd --lines=10 --output=cat; systemctl disable --now uopd' EXIT
rm -rf /etc/default/uopd /var/cache/uopd /var/cache/private/uopd
cp deploy/systemd/uopd.service /etc/systemd/system
systemctl enable --now uopd

as_user() { setpriv --reuid=nobody --regid=nogroup --clear-groups env UOPD_ADDRESS=127.0.0.1:7411 "$@"; }
count() { as_user uop stats --json | figure "$1"; }
property() { systemctl show uopd --value --property="$1"; }
eventually as_user uop ping
expect_trained "another user trains" "$(as_user "${job[@]}")"
expect "programs compiled" "$(count programs_compiled)" '[1-9][0-9]*'
expect "that user is no admin" "$(as_user uop cache list 2>&1)" '.* role.*'
sudo -u uopd /opt/uopd/bin/uop cache list >/dev/null

pid=$(property MainPID)
status() { awk -v name="$1:" '$1 == name { print $2 }' "/proc/$pid/status"; }
in_service() { nsenter --target "$pid" --mount "$@"; }
expect "a dynamic user" "$(status Uid)" '6[1-5][0-9]{3}'
expect "no capabilities" "$(status CapBnd)" '0+'
expect "no new privileges" "$(status NoNewPrivs)" 1
expect "a system call filter" "$(status Seccomp)" 2
expect "the system is read-only" "$(in_service touch /etc/probe 2>&1)" '.*Read-only file system'
expect "homes are hidden" "$(in_service stat -c %a /home /root | xargs)" '0 0'
expect "a private /dev" "$(in_service findmnt -n -o VFS-OPTIONS /dev | tail -1)" 'ro,.*'
expect "a private cache" "$(as_user ls /var/cache/uopd/ 2>&1)" '.*Permission denied'

systemctl stop uopd
expect "a clean stop" "$(property Result) $(property ExecMainStatus)" 'success 0'
systemctl start uopd
eventually as_user uop ping
kill -KILL "$(property MainPID)"
restarted() { (($(property NRestarts) == 1)) && as_user uop ping; }
eventually restarted
expect_trained "it trains on the worker" "$(as_user UOPD_EXECUTE=worker "${job[@]}")"
expect "programs run on the worker" "$(count executions)" '[1-9][0-9]*'
expect "programs compiled after a stop and a crash" "$(count programs_compiled)" 0

deploy/make_secrets.sh secrets trial
mkdir -p /run/systemd/system/uopd.service.d
{
  echo '[Service]'
  for secret in tls.crt tls.key tokens; do echo "LoadCredential=$secret:$PWD/secrets/$secret"; done
} >/run/systemd/system/uopd.service.d/secrets.conf
given=/run/credentials/uopd.service
echo "UOPD_FLAGS=--listen=0.0.0.0:7411 --nvrtc_dir=/opt/nvrtc/cuda/lib64" \
  "--tls_cert=$given/tls.crt --tls_key=$given/tls.key --token_file=$given/tokens" >/etc/default/uopd
systemctl daemon-reload
systemctl restart uopd
export UOPD_ADDRESS=trial:7411 UOPD_TLS_CA=secrets/ca.crt UOPD_TOKEN_FILE=secrets/client.token
eventually uop ping
uop compile /src/tests/faults/format1/row_sums.pb --target=sm_90 >/dev/null
expect "programs compiled for sm_90, with TLS and tokens" "$(uop stats --json | figure programs_compiled)" 1

echo UOPD_FLAGS=--no_such_flag >/etc/default/uopd
systemctl restart uopd || true
eventually systemctl is-failed uopd
expect "a bad flag is not retried" "$(property NRestarts) $(property ExecMainStatus)" '0 2'
