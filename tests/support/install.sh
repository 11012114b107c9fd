#!/usr/bin/env bash
# install.sh SUITE PACKAGE...: installs those of Debian's packages that are not there, for a suite
# that makes namespaces.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
suite=$1
shift

cannot() {
  echo "This machine cannot run \`./run test $suite\`: $*" >&2
  exit 1
}
((EUID == 0)) || cannot "it needs root, to make namespaces and install packages. Use sudo."
unshare --net --mount --pid --fork --mount-proc true ||
  cannot "the system gives no namespaces. A container needs --privileged."
[[ $suite != hosts || -c /dev/fuse ]] || cannot "there is no /dev/fuse."
[[ $suite != nfs || -c /dev/net/tun ]] || cannot "there is no /dev/net/tun."
[[ $suite != nfs || $(uname -m) == x86_64 ]] || cannot "User-Mode Linux needs x86-64."
type -P apt-get >/dev/null || cannot "it needs Debian's packages: $*"

missing=()
for package; do
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
    missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0
echo "installing ${missing[*]}" >&2
export DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1
install=(apt-get install -qq --yes --no-install-recommends "${missing[@]}")
apt-get update -qq
"${install[@]}" --download-only
# A server that its package starts has no network, and ends with these namespaces.
unshare --net --pid --fork --mount-proc "${install[@]}" >/dev/null
